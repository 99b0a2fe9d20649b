"""Who may use the API: tokens, and the browser sessions and single-use links made from them.

Only digests are kept. The secrets are 256 random bits, so a fast unsalted hash is enough.
"""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import ForeignKey, bindparam, delete, select, update
from sqlalchemy.orm import Mapped, mapped_column

from aiace_node.errors import InputError
from aiace_node.store import audit
from aiace_node.store.database import Store
from aiace_node.store.tables import NEVER_REUSE_IDS, Base, now

Role = Literal["editor", "administrator"]

MAX_NAME_LENGTH = 64
LINK_LIFE = timedelta(minutes=5)
SESSION_LIFE = timedelta(hours=12)


class Token(Base):
    __tablename__ = "tokens"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    role: Mapped[Role]
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]


class BrowserSession(Base):
    """A signed-in browser, or a link that becomes one. Either ends with its token."""

    __tablename__ = "browser_sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    is_link: Mapped[bool]
    opens: Mapped[str]
    """The page that a link leads to."""
    observer: Mapped[str]
    draft_id: Mapped[str | None]
    series_uid: Mapped[str | None]
    expires_at: Mapped[datetime]


@dataclass(frozen=True)
class User:
    token_id: int
    name: str
    role: Role
    draft_id: str | None = None
    """With `series_uid`, the one hand-over that this user may see, if they came by its link."""
    series_uid: str | None = None


# Built once: these run on every click.
_TOKEN_IS_LIVE = Token.revoked_at.is_(None) & (Token.expires_at > bindparam("now"))
_BY_TOKEN = select(Token.id, Token.name, Token.role).where(
    Token.digest == bindparam("digest"), _TOKEN_IS_LIVE
)
_BY_SESSION = (
    select(
        Token.id,
        BrowserSession.observer,
        Token.role,
        BrowserSession.draft_id,
        BrowserSession.series_uid,
    )
    .join_from(BrowserSession, Token)
    .where(
        BrowserSession.digest == bindparam("digest"),
        BrowserSession.expires_at > bindparam("now"),
        ~BrowserSession.is_link,
        _TOKEN_IS_LIVE,
    )
)


def create_token(store: Store, name: str, role: Role = "editor", days: float = 365) -> str:
    """The secret, which cannot be had again."""
    name = name.strip()
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise InputError(f"NAME must be 1 to {MAX_NAME_LENGTH} printable characters")
    secret = f"aiace_{secrets.token_hex(32)}"
    expires_at = now() + timedelta(days=days)
    with store.write() as session:
        session.add(Token(digest=_digest(secret), name=name, role=role, expires_at=expires_at))
        audit.record(session, audit.login_name(), "granted", None, f"{role} token for {name}")
    return secret


def list_tokens(store: Store) -> list[Token]:
    with store.read() as session:
        return list(session.scalars(select(Token).order_by(Token.id)))


def revoke_tokens(store: Store, name: str, token_id: int | None = None) -> int:
    """Revokes every token of that name, or just the one; returns how many."""
    with store.write() as session:
        named = session.scalars(select(Token).where(Token.name == name, Token.revoked_at.is_(None)))
        tokens = [token for token in named if token_id in (None, token.id)]
        for token in tokens:
            token.revoked_at = now()
            audit.record(session, audit.login_name(), "revoked", None, f"token {token.id}, {name}")
    if not tokens:
        which = repr(name) if token_id is None else f"{name!r} with id {token_id}"
        raise InputError(f"there is no token {which} to revoke; see `aiace-node token list`")
    return len(tokens)


def identify(store: Store, secret: str, kind: Literal["token", "session"]) -> User | None:
    """None for a secret that is unknown, expired or revoked."""
    with store.engine.connect() as connection:
        query = _BY_TOKEN if kind == "token" else _BY_SESSION
        row = connection.execute(query, {"digest": _digest(secret), "now": now()}).first()
    return None if row is None else User(*row)


def start_session(store: Store, user: User, link_to: str | None = None) -> str:
    """The secret of a new session, or of a link that opens the page `link_to` once."""
    secret = secrets.token_hex(32)
    with store.write() as session:
        session.execute(delete(BrowserSession).where(BrowserSession.expires_at < now()))
        session.add(
            BrowserSession(
                digest=_digest(secret),
                token_id=user.token_id,
                is_link=link_to is not None,
                opens=link_to or "",
                observer=user.name,
                draft_id=user.draft_id,
                series_uid=user.series_uid,
                expires_at=now() + (SESSION_LIFE if link_to is None else LINK_LIFE),
            )
        )
    return secret


def redeem_link(store: Store, link: str) -> tuple[str, str] | None:
    """Turns a link into a session: its secret and the page to open. None if used or too old."""
    secret = secrets.token_hex(32)
    with store.write() as session:
        opens = session.scalar(
            update(BrowserSession)
            .where(
                BrowserSession.digest == _digest(link),
                BrowserSession.is_link,
                BrowserSession.expires_at > now(),
            )
            .values(digest=_digest(secret), is_link=False, expires_at=now() + SESSION_LIFE)
            .returning(BrowserSession.opens)
        )
    return None if opens is None else (secret, opens)


def end_session(store: Store, secret: str) -> None:
    with store.write() as session:
        session.execute(delete(BrowserSession).where(BrowserSession.digest == _digest(secret)))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
