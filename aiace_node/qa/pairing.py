"""From a returned structure set to a measured case, or to the reason why not."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from aiace_node.dicom.belonging import mismatch
from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.rtstruct_read import StructureSet, read_structure_set
from aiace_node.dicom.rtstruct_write import MANUFACTURER
from aiace_node.qa import archive
from aiace_node.qa.alerts import raise_alerts
from aiace_node.qa.atlas import update_maps
from aiace_node.qa.compare import closeness, compare, is_same
from aiace_node.qa.origins import NotPaired, Origin, find_origin
from aiace_node.qa.records import Review
from aiace_node.qa.sets import Drawing, drawing_of
from aiace_node.settings import Qa
from aiace_node.store.database import Store
from aiace_node.store.edits import Edit
from aiace_node.store.qa import QaCase, QaReturn, QaStructure, ReturnState
from aiace_node.store.tables import now

FindOrigin = Callable[[Store, StructureSet], Origin]


_OURS = "The automatic structure set"


class _Ignored(Exception):
    """It belongs to a case, and tells nothing new of it."""


def new_return(
    store: Store, data: bytes, source: str, review: Review, received_at: datetime | None = None
) -> QaReturn:
    """The row to add for a returned file, which is on disk by then.

    A file that came before gets its earlier row, to be tried again unless it was counted. In the
    editor, though, the same file may be judged twice.
    """
    digest = hashlib.sha256(data).hexdigest()
    with store.read() as session:
        rows = session.scalars(select(QaReturn).where(QaReturn.digest == digest))
        row = None if review.in_editor else next(iter(rows), None)
    row = row or QaReturn(digest=digest, path=archive.keep_file(store, data))
    if row.state not in ("waiting", "paired"):
        row.state, row.source, row.review = "waiting", source, asdict(review)
        row.received_at = received_at or now()
    return row


def settle(store: Store, settings: Qa, return_id: int, find: FindOrigin = find_origin) -> QaReturn:
    """Pairs and measures a waiting return, or records why not. Running it again does no harm."""
    with store.read() as session:
        row = session.get_one(QaReturn, return_id)
    if row.state != "waiting":
        return row
    try:
        returned = _read(store.path(row.path), "It")
        row.patient_id = returned.patient_id
        origin = find(store, returned)
        if reason := mismatch(returned, origin.scan):
            raise NotPaired(reason)
        row.series_uid = origin.scan.series_uid
        _measure(store, settings, row, returned, origin)
    except NotPaired as error:
        close(store, row, "unpaired", str(error))
    except _Ignored as error:
        close(store, row, "ignored", str(error))
    return row


def close(store: Store, row: QaReturn, state: ReturnState, reason: str) -> None:
    row.state, row.reason = state, reason
    with store.write() as session:
        session.merge(row)


def follow_up(store: Store, settings: Qa, series_uid: str | None = None) -> None:
    """Brings maps and alerts up to date: for the organs of one case, or for all."""
    query = select(QaStructure.organ_key).where(QaStructure.edit_size_mm.is_not(None)).distinct()
    if series_uid is not None:
        query = query.join(QaCase).where(QaCase.series_uid == series_uid)
    with store.read() as session:
        organ_keys = sorted(session.scalars(query))
    for organ_key in organ_keys:
        raise_alerts(store, organ_key, settings)
        update_maps(store, organ_key)


def measure_again(store: Store, settings: Qa, number: int) -> None:
    """From the case's kept files, under the present settings."""
    with store.read() as session:
        case = session.get_one(QaCase, number)
    grid = archive.kept_scan(case).grid
    automatic, adjusted = (
        drawing_of(read_structure_set(store.path(path)), grid)
        for path in (case.automatic_path, case.adjusted_path)
    )
    review = _with_logged_clicks(store, case.series_uid, Review(**case.review))
    compared = compare(automatic, adjusted, grid, settings, review)
    structures = [archive.to_keep(each, grid) for each in compared]
    with store.write() as session:
        current = session.get_one(QaCase, number)
        if current.return_id == case.return_id:
            archive.set_structures(session, current, structures)


def _measure(
    store: Store, settings: Qa, row: QaReturn, returned: StructureSet, origin: Origin
) -> None:
    grid, review = origin.scan.grid, replace(Review(**row.review), derived=origin.derived)
    adjusted = drawing_of(returned, grid)
    if not review.in_editor and _is_echo(returned, adjusted, origin, settings):
        raise _Ignored("It is the node's own structure set, sent back as it was.")
    with store.read() as session:
        before = archive.find_case(session, origin.scan.series_uid)
    drawings = {a: drawing_of(_read(a.path, _OURS), grid) for a in origin.automatic}
    observer = review.observer or _name(returned.reviewer) or _name(returned.operators)
    if before:
        earlier = _read(store.path(before.adjusted_path), "Its case's earlier structure set")
        if not review.in_editor and _is_older(returned, earlier):
            raise _Ignored("A later export of this case is already counted.")
        # A planning system that holds both sets exports both, in any order.
        is_unsigned = not (review.observer or review.in_editor or _is_signed(returned))
        if is_unsigned and any(is_same(ours, adjusted, settings) for ours in drawings.values()):
            raise _Ignored("It is the automatic set again, unapproved; the earlier review stands.")
        # Who approves or exports contours that they left alone is not who corrected them.
        if not observer or (
            Review(**before.review).in_editor
            and not review.in_editor
            and is_same(drawing_of(earlier, grid), adjusted, settings)
        ):
            observer = before.observer
        review = _added_up(Review(**before.review), review, adjusted)

    source, *others = drawings
    if others:
        source = max(drawings, key=lambda a: closeness(drawings[a], adjusted, grid, settings))
    with_clicks = _with_logged_clicks(store, origin.scan.series_uid, review)
    compared = compare(drawings[source], adjusted, grid, settings, with_clicks)
    structures = [archive.to_keep(each, grid) for each in compared]
    data = source.path.read_bytes()
    if before and store.path(before.automatic_path).read_bytes() == data:
        automatic_path = before.automatic_path
    else:
        automatic_path = archive.keep_file(store, data)

    with store.write() as session:
        case = archive.find_case(session, origin.scan.series_uid)
        if case and _received(session, case.return_id) > row.received_at:
            raise _Ignored("A later review of this case is already counted.")
        case = case or QaCase(reviewed_at=row.received_at)
        archive.set_scan(case, origin.scan)
        case.model_version, case.automatic_path = source.model_version, automatic_path
        case.adjusted_path, case.return_id = row.path, row.id
        case.observer, case.approval, case.review = observer, returned.approval, asdict(review)
        session.add(case)
        session.flush()
        archive.set_structures(session, case, structures)
        row.state, row.reason = "paired", ""
        session.merge(row)


def _read(path: Path, what: str) -> StructureSet:
    """The reason is listed in the report, so it leaves out the path, which may name a patient."""
    try:
        return read_structure_set(path.read_bytes())
    except OSError as error:
        raise NotPaired(f"{what} cannot be read: {error.strerror}.") from None
    except DicomError as error:
        raise NotPaired(f"{what} cannot be read: {str(error).partition(': ')[2]}.") from None


def _with_logged_clicks(store: Store, series_uid: str, review: Review) -> Review:
    """A plugin may click through the API, and its contours then come back as any export does."""
    query = select(Edit.structure, Edit.clicks).where(Edit.series_uid == series_uid)
    logged: Counter[str] = Counter()
    with store.read() as session:
        for structure, clicks in session.execute(query):
            logged[structure] += len(clicks)
    return replace(review, clicks={**logged, **review.clicks})


def _received(session: Session, return_id: int) -> datetime:
    return session.get_one(QaReturn, return_id).received_at


def _is_echo(returned: StructureSet, drawing: Drawing, origin: Origin, settings: Qa) -> bool:
    """Whether this is one of our own sets, with no sign that a person has looked at it.

    A planning system puts its own name on what it exports, so such a set, unchanged, counts as
    accepted as it is.
    """
    if _is_signed(returned):
        return False
    return any(
        (returned.sop_instance_uid == own.sop_instance_uid or returned.manufacturer == MANUFACTURER)
        and returned.operators in ("", own.operators)
        and is_same(drawing_of(own, origin.scan.grid), drawing, settings)
        for own in (_read(path, _OURS) for path in origin.own)
    )


def _is_signed(returned: StructureSet) -> bool:
    return returned.approval in ("APPROVED", "REJECTED") or bool(returned.reviewer)


def _is_older(returned: StructureSet, counted: StructureSet) -> bool:
    """Only one system's dates can be compared: clocks differ, and edits may keep our date."""
    same_clock = returned.manufacturer == counted.manufacturer != MANUFACTURER
    return same_clock and "" < returned.created < counted.created


def _added_up(earlier: Review, later: Review, adjusted: Drawing) -> Review:
    """Clicks and time add up. A structure's rejection stands until it is drawn again."""
    if earlier.set_rejection and later.in_editor:
        return later  # the same draft, reopened: its counts have run on
    drawn = {structure.name for structure in adjusted.structures if structure.contours}
    standing = {name: why for name, why in earlier.rejections.items() if name not in drawn}
    return replace(
        later,
        in_editor=earlier.in_editor or later.in_editor,
        clicks=dict(Counter(earlier.clicks) + Counter(later.clicks)),
        seconds=_total(review.seconds for review in (earlier, later)),
        derived=later.derived or earlier.derived,
        rejections=standing | dict(later.rejections),
    )


def _total(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _name(person: str) -> str:
    """Systems pad a DICOM name differently; one person must come out as one observer."""
    return person.strip("^=\\ ")
