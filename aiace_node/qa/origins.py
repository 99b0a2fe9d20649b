"""Finding the CT and the automatic sets that a returning structure set goes back to."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from aiace_node.dicom.rtstruct_read import StructureSet
from aiace_node.errors import InputError
from aiace_node.qa.archive import find_case, kept_scan
from aiace_node.qa.sets import Scan, scan_of
from aiace_node.routing.rules import Rule
from aiace_node.routing.template import followers
from aiace_node.store.ct import load_ct
from aiace_node.store.database import Store
from aiace_node.store.series import jobs_of, results_of
from aiace_node.store.tables import ReceivedObject, Series


class NotPaired(InputError):
    """The message is listed in the report, so it names no patient and no UID."""


class Automatic(NamedTuple):
    path: Path
    model_version: str


class Origin(NamedTuple):
    scan: Scan
    automatic: Sequence[Automatic]
    """The likeliest first."""
    own: Sequence[Path] = ()
    """All that this node wrote for the series, to know it if it is echoed."""
    derived: Sequence[str] = ()


def find_origin(store: Store, returned: StructureSet) -> Origin:
    with store.read() as session:
        uids = returned.referenced_series_uids or _series_by_images(session, returned)
        if not uids:
            raise NotPaired("It refers to no CT series, nor to any image that the node holds.")
        for uid in uids:
            if origin := _origin_of(store, session, uid):
                return origin
        if any(session.get(Series, uid) for uid in uids):
            raise NotPaired("The node made no automatic structure set for its CT series.")
    raise NotPaired("It is drawn on a CT series that the node has not contoured.")


def _origin_of(store: Store, session: Session, series_uid: str) -> Origin | None:
    results = results_of(session, series_uid)
    results.sort(key=lambda result: (result.state != "cancelled", result.id), reverse=True)
    automatic = [
        Automatic(store.path(result.path), f"{result.model_name} {result.model_version}")
        for result in results
        if result.kind == "automatic"
    ]
    own = [store.path(result.path) for result in results]
    rules = [Rule.model_validate(job.rule) for job in jobs_of(session, series_uid)]
    derived = sorted({name for rule in rules for name in followers(rule.structures)})
    case = find_case(session, series_uid)
    if automatic:
        try:
            return Origin(scan_of(load_ct(store, series_uid)[0]), automatic, own, derived)
        except InputError:
            if case is None:
                raise NotPaired(
                    "Its CT series was discarded, or its images no longer make one volume."
                ) from None
    if case is None:
        return None
    kept = Automatic(store.path(case.automatic_path), case.model_version)
    return Origin(kept_scan(case), automatic or [kept], own, derived)


def _series_by_images(session: Session, returned: StructureSet) -> tuple[str, ...]:
    images = (
        select(ReceivedObject.series_uid)
        .join(Series, Series.uid == ReceivedObject.series_uid)
        .where(Series.patient_id == returned.patient_id)
        .where(ReceivedObject.sop_instance_uid.in_(sorted(returned.referenced_image_uids)[:500]))
    )
    return tuple(session.scalars(images.distinct()))
