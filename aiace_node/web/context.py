"""What routes ask for: the running node's parts, and who is calling."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request

from aiace_node.store.edits import EditLog
from aiace_node.store.node import Node
from aiace_node.store.tokens import User
from aiace_node.web.metrics import Metrics
from aiace_node.web.refusals import Refusal

if TYPE_CHECKING:
    from aiace_node.editing.editor import Editor


@dataclass
class WebNode(Node):
    editor: "Editor"
    edit_log: EditLog
    metrics: Metrics = field(default_factory=Metrics)


async def _node(request: Request) -> WebNode:
    node: WebNode = request.app.state.node
    return node


async def _user(request: Request) -> User:
    user: User = request.user
    return user


async def _administrator(request: Request) -> User:
    user: User = request.user
    if user.role != "administrator":
        raise Refusal(403, "Only an administrator may do this.")
    return user


CurrentNode = Annotated[WebNode, Depends(_node)]
CurrentUser = Annotated[User, Depends(_user)]
Administrator = Annotated[User, Depends(_administrator)]
