"""What the store does differently on PostgreSQL, which several machines can share."""

import time
from collections.abc import Iterator

import sqlalchemy as sa

ONE_WRITER = sa.text("SELECT pg_advisory_xact_lock(hashtext('aiace-node'))")
"""Writers take turns, as on SQLite, so that a transaction means the same on both."""
RING = sa.text("NOTIFY aiace_tasks")
FROZEN_SECONDS = 30
"""A process that stops in the middle of a transaction loses its locks after this long."""


def create_engine(url: str) -> sa.Engine:
    engine = sa.create_engine(
        sa.make_url(url).set(drivername="postgresql+psycopg"),
        connect_args={
            "application_name": "aiace-node",
            "client_encoding": "utf8",
            "connect_timeout": 10,
            # Without these, a server that vanishes is waited for, for hours.
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "tcp_user_timeout": 30_000,
            "options": f"-c timezone=UTC -c idle_in_transaction_session_timeout={FROZEN_SECONDS}s",
        },
        pool_pre_ping=True,
        max_overflow=-1,
        hide_parameters=True,
    )
    sa.event.listen(engine, "handle_error", _as_operational)
    return engine


def _as_operational(context: sa.engine.ExceptionContext) -> Exception | None:
    """However a connection was lost, it is the kind of error that callers wait out."""
    if not context.is_disconnect or context.is_pre_ping:
        return None
    cause = context.original_exception
    return sa.exc.OperationalError(context.statement, None, cause, connection_invalidated=True)


def rings(engine: sa.Engine) -> Iterator[None]:
    """Yields whenever a transaction with `RING` in it has committed, on any machine."""
    import psycopg

    while True:
        try:
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                listener = connection.connection.driver_connection
                assert listener is not None
                connection.execute(sa.text("LISTEN aiace_tasks"))
                try:
                    for _ in listener.notifies():
                        yield
                finally:
                    connection.invalidate()
        except (psycopg.Error, sa.exc.OperationalError):
            time.sleep(1)  # Queues poll as well, and report a database that is away.
