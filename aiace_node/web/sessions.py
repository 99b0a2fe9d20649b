"""Signing a browser in, with a token or a single-use link."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field

from aiace_node.store import tokens
from aiace_node.web.context import CurrentNode, CurrentUser
from aiace_node.web.gate import SESSION_HEADER, cookie_name
from aiace_node.web.held_ct import held_ct
from aiace_node.web.refusals import Refusal
from aiace_node.web.wire import Body, Uid

router = APIRouter(tags=["Sessions"])

Secret = Annotated[str, Field(max_length=200)]


class SignIn(Body):
    token: Secret = ""
    link: Secret = ""


class LinkRequest(Body):
    series_uid: Uid | None = None


@router.post("/session", include_in_schema=False)
def sign_in(
    body: SignIn, request: Request, response: Response, node: CurrentNode
) -> dict[str, str]:
    # Otherwise another site could sign the user in under a name of its choosing.
    if SESSION_HEADER not in request.headers:
        raise Refusal(403, "Sign in on the node's own page.")
    if body.link:
        if not (redeemed := tokens.redeem_link(node.store, body.link)):
            raise Refusal(401, "That link has been used or has expired. Ask for a new one.", "link")
        secret, opens = redeemed
    else:
        if not (bearer := tokens.identify(node.store, body.token, "token")):
            raise Refusal(401, "That token is unknown, expired or revoked.", "token")
        secret, opens = tokens.start_session(node.store, bearer), ""
    if not (user := tokens.identify(node.store, secret, "session")):
        raise Refusal(401, "The token behind that link has expired or been revoked.", "link")
    node.edit_log.audit(user, "signed in", user.series_uid, "Browser")
    # No Max-Age: closing the browser on a shared workstation signs out.
    response.set_cookie(
        f"aiace_{user.draft_id or 'main'}",
        secret,
        httponly=True,
        samesite="strict",
        secure=request.url.scheme == "https" or node.settings.http.behind_tls_proxy,
    )
    return who(user) | {"opens": opens}


@router.get("/session")
def who(user: CurrentUser) -> dict[str, str]:
    """The caller's name and role."""
    return {"name": user.name, "role": "editor" if user.draft_id else user.role}


@router.delete("/session", status_code=204, include_in_schema=False)
def sign_out(request: Request, response: Response, node: CurrentNode) -> None:
    if secret := request.cookies.get(cookie_name(request)):
        tokens.end_session(node.store, secret)
        response.delete_cookie(cookie_name(request), httponly=True, samesite="strict")


@router.post("/links", status_code=201)
def make_link(body: LinkRequest, node: CurrentNode, user: CurrentUser) -> dict[str, str]:
    """A path that signs a browser in as the caller, once, and opens a series or the worklist."""
    if body.series_uid:
        held_ct(node.store, body.series_uid)
    page = f"#/series/{body.series_uid}" if body.series_uid else "#/"
    return {"path": link_path(tokens.start_session(node.store, user, link_to=page))}


def link_path(secret: str) -> str:
    """Browsers send no fragment to the server, so the secret reaches no proxy's log."""
    return f"/#link={secret}"
