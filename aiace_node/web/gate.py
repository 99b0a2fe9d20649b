"""What every request passes first: who is asking, checked before any of the body is read."""

import re

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from aiace_node.store.database import Store
from aiace_node.store.tokens import User, identify
from aiace_node.web.refusals import Refusal, answer

API = "/api/v1"
SESSION_HEADER = "x-aiace-session"
"""Names the cookie to use. Other sites cannot set it, so every change by cookie requires it."""

MAX_BODY_BYTES = 64 * 2**20
_BODY_LIMITS = {f"{API}/edit": 8 * 2**20, f"{API}/session": 4096}

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    b"connect-src 'self'; frame-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Swagger UI starts from an inline script, and its page shows nothing of ours but the schema.
_DOCS_POLICY = b"default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'"


class Gate:
    def __init__(self, app: ASGIApp, store: Store) -> None:
        self.app = app
        self.store = store

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path = scope["path"]

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*(_guards(path) | dict(message["headers"])).items()]
            await send(message)

        request = HTTPConnection(scope)
        if path.startswith(API) and (scope["method"], path) != ("POST", f"{API}/session"):
            try:
                scope["user"] = self._admit(request)
            except Refusal as refusal:
                return await answer(refusal)(scope, receive, send_guarded)
        await self.app(scope, _limited(request, receive), send_guarded)

    def _admit(self, request: HTTPConnection) -> User:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            user = identify(self.store, token.strip(), "token")
        elif secret := request.cookies.get(cookie_name(request)):
            if request.scope["method"] != "GET" and SESSION_HEADER not in request.headers:
                raise Refusal(403, "A change by cookie must come from the node's own pages.")
            user = identify(self.store, secret, "session")
        else:
            raise Refusal(401, "Send the header `Authorization: Bearer TOKEN`, or sign in.")
        if user is None:
            raise Refusal(401, "The token or session is unknown, expired or revoked.")
        if user.draft_id and not _belongs_to_handover(request.scope["path"], user):
            raise Refusal(403, "This link opens one case only.")
        return user


def _limited(request: HTTPConnection, receive: Receive) -> Receive:
    """Refuses a large body by its stated length, unread, or else as soon as it passes the limit."""
    limit = _BODY_LIMITS.get(request.scope["path"], MAX_BODY_BYTES)
    stated, count = int(request.headers.get("content-length", 0)), 0

    async def receive_limited() -> Message:
        nonlocal count
        if stated <= limit:
            message = await receive()
            count += len(message.get("body", b""))
            if count <= limit:
                return message
        raise HTTPException(413, f"The request is over this route's limit of {limit:,} bytes.")

    return receive_limited


def cookie_name(request: HTTPConnection) -> str:
    return f"aiace_{request.headers.get(SESSION_HEADER, 'main')}"


def _belongs_to_handover(path: str, user: User) -> bool:
    series = re.escape(user.series_uid or "")
    own = rf"edit|session|drafts/{user.draft_id}(/\w+)?|series/{series}/(overview|slices/\d+)"
    return re.fullmatch(f"{API}/({own})", path) is not None


def _guards(path: str) -> dict[bytes, bytes]:
    """The headers that a response gets unless it has set its own."""
    return {
        b"content-security-policy": _DOCS_POLICY if path == "/docs" else _POLICY,
        # Patients' data stays off the workstation's disk, and an upgrade shows at once.
        b"cache-control": b"no-store" if path.startswith(API) else b"no-cache",
        b"x-content-type-options": b"nosniff",
        b"referrer-policy": b"no-referrer",
    }
