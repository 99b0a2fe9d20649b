"""The durable job that pairs and measures a returned structure set."""

from sqlalchemy.orm import Session

from aiace_node.qa.pairing import close, follow_up, new_return, settle
from aiace_node.qa.records import Review
from aiace_node.store.node import Node
from aiace_node.store.patience import will_pass
from aiace_node.store.qa import QaReturn
from aiace_node.store.tables import ReceivedObject
from aiace_node.store.tasks import enqueue


def submit_review(session: Session, adjusted: bytes | str, review: Review) -> int:
    """Keeps a file, or a copy of a stored one, to be measured once `session` commits.

    Returns its number among the returned sets.
    """
    store = session.info["store"]
    data = adjusted if isinstance(adjusted, bytes) else store.path(adjusted).read_bytes()
    source = "editor" if review.in_editor else "API"
    row = new_return(store, data, source, review)
    session.add(row)
    session.flush()
    # With the time in its name, the task runs again for a file that did not pair before.
    enqueue(session, "measure_review", row.id, int(row.received_at.timestamp() * 1000))
    return row.id


def measure_review(node: Node, return_id: int, _received_ms: int = 0) -> None:
    try:
        row = settle(node.store, node.settings.qa, return_id)
    except Exception as error:
        if will_pass(error):
            raise  # The worker waits it out.
        # A set that cannot be measured must be listed, not left waiting for ever.
        with node.store.read() as session:
            row = session.get_one(QaReturn, return_id)
        reason = f"Measuring it failed ({type(error).__name__}); the node's log has the cause."
        close(node.store, row, "unpaired", reason)
        raise
    if row.state == "paired":
        follow_up(node.store, node.settings.qa, row.series_uid)


def measure_received(node: Node, object_id: int) -> None:
    """For a set that came by C-STORE or through a watched folder."""
    with node.store.read() as session:
        received = session.get_one(ReceivedObject, object_id)
    data = node.store.path(received.path).read_bytes()
    row = new_return(node.store, data, received.source, Review(), received.received_at)
    with node.store.write() as session:
        session.add(row)
    measure_review(node, row.id)
