"""Keeping the structure sets that we write, letting them go out, and calling them back."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy.orm import Session

from aiace_node.dicom.rtstruct_write import Holes
from aiace_node.errors import InputError
from aiace_node.settings import Settings
from aiace_node.store import spool
from aiace_node.store.database import Store
from aiace_node.store.events import record_event
from aiace_node.store.series import EXPIRED, StateError, changing, jobs_of, live_results
from aiace_node.store.tables import Delivery, Result, Series, now
from aiace_node.store.tasks import enqueue


@dataclass(frozen=True)
class SavedFiles:
    sop_instance_uid: str
    label: str
    path: str
    paths_by_destination: dict[str, str]

    def delete(self, store: Store) -> None:
        """For files that got no row after all."""
        for path in {self.path, *self.paths_by_destination.values()}:
            store.path(path).unlink()


def save_files(
    store: Store,
    settings: Settings,
    sop_instance_uid: str,
    label: str,
    send_to: Sequence[str],
    write: Callable[[Holes], bytes],
) -> SavedFiles:
    """Put a new structure set on disk, in each form that `send_to` needs. Call it outside any
    transaction, and then `add_accepted`. If it raises, it leaves no file."""
    if unknown := set(send_to) - set(settings.destinations):
        raise InputError(f"the settings have no destination {min(unknown)!r}")
    styles = {name: settings.destinations[name].holes for name in send_to}
    folder = f"results/{now():%Y-%m}"
    spool.make_folder(store.path(folder))
    paths: dict[Holes, str] = {}
    with ExitStack() as undo:
        for holes in {"keyhole", *styles.values()}:
            paths[holes] = f"{folder}/{sop_instance_uid}-{holes}.dcm"
            undo.callback(store.path(paths[holes]).unlink, missing_ok=True)
            spool.write_new(store.path(paths[holes]), write(holes))
        undo.pop_all()
    by_destination = {name: paths[holes] for name, holes in styles.items()}
    return SavedFiles(sop_instance_uid, label, paths["keyhole"], by_destination)


def add_result(session: Session, series: Series, files: SavedFiles, result: Result) -> None:
    """Complete `result` from `files`, and start its deliveries unless something holds it."""
    result.series_uid, result.revision = series.uid, series.revision
    result.sop_instance_uid, result.label = files.sop_instance_uid, files.label
    result.path = files.path
    result.deliveries = [
        Delivery(destination=name, path=path) for name, path in files.paths_by_destination.items()
    ]
    session.add(result)
    session.flush()
    start_deliveries(session, series)


def add_accepted(
    session: Session,
    series_uid: str,
    revision: int,
    files: SavedFiles,
    author: str,
    predecessor: Result | None = None,
) -> Result:
    """Record and deliver a structure set that a person accepted, drawn on `revision`.

    Raises `StateError` if the images have changed since, or are not known to be whole.
    """
    with changing(session, series_uid) as series:
        if series.revision != revision:
            raise StateError("the images have changed since these contours were drawn")
        if series.stage == "receiving":
            raise StateError("the series is being received; try again once it is complete")
        if series.stage in ("held", "discarded"):
            raise StateError(f"the series is {series.stage}. {series.hold_reason}".strip())
        if series.expired_images:
            raise StateError(f"{EXPIRED} Send the series again first")
        # An older set must not follow this one into a planning system.
        for older in live_results(session, series):
            cancel_deliveries(older, only=list(files.paths_by_destination))
            if older.state != "current" and all(d.state == "cancelled" for d in older.deliveries):
                older.state = "cancelled"
        result = Result(kind="accepted", author=author)
        if predecessor:
            result.predecessor_id, result.rule_name = predecessor.id, predecessor.rule_name
            result.model_name = predecessor.model_name
            result.model_version = predecessor.model_version
        add_result(session, series, files, result)
    return result


def start_deliveries(session: Session, series: Series) -> None:
    """Give a task to each delivery that has nothing left to wait for."""
    if not series.is_settled:
        return
    for result in live_results(session, series):
        for delivery in result.deliveries:
            if result.state == "current" and delivery.state == "waiting":
                schedule_delivery(session, delivery)


def schedule_delivery(session: Session, delivery: Delivery, delay_s: float = 0) -> None:
    delivery.state = "pending"
    delivery.ticket += 1
    delivery.next_try_at = now() + timedelta(seconds=delay_s)
    enqueue(
        session, "deliver", delivery.id, delivery.ticket, lane=delivery.destination, delay_s=delay_s
    )


def cancel_deliveries(result: Result, only: Sequence[str] | None = None) -> None:
    for delivery in result.deliveries:
        if delivery.state != "sent" and (only is None or delivery.destination in only):
            delivery.state, delivery.next_try_at = "cancelled", None


def withdraw(session: Session, series: Series, why: str, *, accepted_too: bool = True) -> None:
    """Stop all work on the series as it was. What has left cannot be stopped, so it is reported."""
    for job in jobs_of(session, series.uid):
        if job.state in ("queued", "running"):
            job.state, job.error, job.finished_at = "cancelled", why, now()
    for result in live_results(session, series):
        if result.kind == "accepted" and not accepted_too:
            continue
        cancel_deliveries(result)
        places = [d.destination for d in result.deliveries if d.may_have_arrived]
        # An accepted set may have gone back through a plugin, and is somebody's work either way.
        if places or result.kind == "accepted":
            result.state = "superseded"
            where = f"sent to {', '.join(places)}" if places else f"accepted by {result.author}"
            message = f'{why} Do not use the structure set "{result.label}", {where}.'
            record_event(session, "superseded", series.uid, message)
        else:
            result.state = "cancelled"
