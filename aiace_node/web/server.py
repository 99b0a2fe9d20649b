"""The web process."""

import gc
import logging
import socket
import sys
from collections.abc import Callable

import torch
import uvicorn

from aiace_node.editing.editor import Editor
from aiace_node.errors import InputError
from aiace_node.settings import Http
from aiace_node.store.edits import EditLog
from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.web.app import create_app
from aiace_node.web.context import WebNode
from aiace_node.web.protocol import BoundedHeaders

log = logging.getLogger(__name__)


def run(node: Node, beat: Callable[[], None]) -> None:
    """Serves until SIGTERM or SIGINT, calling `beat` every second or two from the event loop."""

    async def on_tick() -> None:
        beat()

    # A click is too small to share: with more threads it waits for whichever core is busiest.
    torch.set_num_threads(1)
    http = node.settings.http
    app = create_app(_following(node))
    with _listen(http) as listener:
        config = uvicorn.Config(
            app,
            loop="uvloop",
            http=BoundedHeaders,
            ws="none",
            log_config=None,
            ssl_context_factory=(lambda *_: keys.renewing_context())
            if (keys := http.tls)
            else None,
            callback_notify=on_tick,
            timeout_notify=1,
            # Searches put patients' names in the address.
            access_log=False,
            server_header=False,
            # People think between clicks, and a new connection would slow the next one.
            timeout_keep_alive=300,
            timeout_graceful_shutdown=2,
        )
        # A click gives up the interpreter at every array operation. While another request runs on
        # a thread, it would wait 5 ms to get it back each time.
        sys.setswitchinterval(0.0002)
        # A full collection would visit all that torch has imported, and stall one click in many.
        gc.collect()
        gc.freeze()
        log.info("the browser app is at %s", http.url)
        uvicorn.Server(config).run([listener])


def _following(node: Node) -> WebNode:
    """A new editor is loaded beside the old one, which answers clicks until it is ready."""
    loaded = node.models.get(node.settings.http.editor_model)
    web_node = WebNode(**vars(node), editor=Editor(loaded), edit_log=EditLog(node.store))

    def follow() -> None:
        nonlocal loaded
        vars(web_node).update(vars(node))
        if (model := node.models.get(node.settings.http.editor_model)) != loaded:
            try:
                web_node.editor, loaded = Editor(model), model
            except InputError as error:
                web_node.change_is_refused = True
                message = f"http.editor_model: {error}; the earlier model stays in use."
                with node.store.write() as session:
                    record_event(session, "settings_refused", None, message)

    node.followers.append(follow)
    follow()  # Loading took a while.
    return web_node


def _listen(http: Http) -> socket.socket:
    family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
    try:
        return socket.create_server((http.host, http.port), family=family)
    except OSError as error:
        cause = error.strerror
        raise InputError(f"http.port: cannot listen on {http.host}:{http.port}: {cause}") from None
