"""Turning spooled files into rows: new images, repeats, conflicts, and all that is not a slice."""

import filecmp
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydicom.uid import UID
from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from aiace_node.dicom.header import ImageHeader
from aiace_node.dicom.pixels import pixel_digest, same_content
from aiace_node.errors import InputError
from aiace_node.store import audit
from aiace_node.store.database import Store
from aiace_node.store.results import withdraw
from aiace_node.store.tables import Arrival, ReceivedObject, Series, now
from aiace_node.store.tasks import enqueue


class Spooled(NamedTuple):
    path: str
    header: ImageHeader
    expired_digest: str | None = None


class Comparisons:
    """Whether two files hold one image.

    That can take decoding, so the comparisons that can be foreseen are made before the database
    is locked.
    """

    def __init__(self, store: Store, slices: Mapping[str, Sequence[Spooled]]) -> None:
        self._store = store
        self._answers: dict[tuple[str, str], bool] = {}
        for series_uid, files in slices.items():
            with store.read() as session:
                known = _namesakes(session, series_uid, files)
            for file in files:
                for other in known[file.header.sop_instance_uid]:
                    self.same(file, other)

    def same(self, file: Spooled, other: Spooled) -> bool:
        if (key := (file.path, other.path)) not in self._answers:
            try:
                self._answers[key] = self._compare(file, other)
            except (InputError, FileNotFoundError):
                self._answers[key] = False
        return self._answers[key]

    def _compare(self, file: Spooled, other: Spooled) -> bool:
        first, second = self._store.path(file.path), self._store.path(other.path)
        if other.expired_digest:
            is_alike = file.header.meaning == other.header.meaning
            return is_alike and pixel_digest(file.header, first) == other.expired_digest
        return filecmp.cmp(first, second, shallow=False) or same_content(
            file.header, first, other.header, second
        )


def index_slices(
    session: Session,
    source: str,
    series: Series,
    arrival: Arrival,
    files: Sequence[Spooled],
    comparisons: Comparisons,
) -> list[Spooled]:
    """Add images to a locked series. Returns those that it had already, which get no row."""
    known = _namesakes(session, series.uid, files)
    rows, repeats = [], []
    for file in files:
        namesakes = known[file.header.sop_instance_uid]
        if same := next((other for other in namesakes if comparisons.same(file, other)), None):
            if same.expired_digest:
                _bring_back(session, series, same, file)
                namesakes[namesakes.index(same)] = file
            else:
                repeats.append(file)
            continue
        kind = "conflict" if namesakes else "slice"
        rows.append({**_columns(file, source), "kind": kind, "header": file.header.to_json()})
        namesakes.append(file)
    new_images = sum(row["kind"] == "slice" for row in rows)
    arrival.image_uids = [*arrival.image_uids, *(file.header.sop_instance_uid for file in files)]
    arrival.new_images += new_images
    if rows:
        session.execute(insert(ReceivedObject), rows)
        series.image_count += new_images
        series.revision += 1
        what = "More images" if new_images else "Other images under the same UIDs"
        withdraw(session, series, f"{what} arrived after the series was contoured.")
    return repeats


def _bring_back(session: Session, series: Series, expired: Spooled, file: Spooled) -> None:
    """The revision stays, as the image is the same: contours drawn on it are still good."""
    columns = {"path": file.path, "header": file.header.to_json(), "expired_digest": None}
    session.execute(update(ReceivedObject).filter_by(path=expired.path).values(columns))
    series.expired_images -= 1
    series.received_at = now()


def index_others(session: Session, source: str, files: Sequence[Spooled]) -> None:
    for file in files:
        row = ReceivedObject(**_columns(file, source))
        if file.header.is_structure_set:
            row.kind = "structure_set"
        else:
            row.kind = "left_out"
            row.note = (
                "Localizer" if file.header.is_localizer else UID(file.header.sop_class_uid).name
            )
        session.add(row)
        audit.record_once(session, source, "received", row.series_uid, row.note or "Structure set")
        if file.header.is_structure_set:
            session.flush()
            enqueue(session, "measure_received", row.id)


def _columns(file: Spooled, source: str) -> dict[str, str]:
    return {
        "path": file.path,
        "series_uid": file.header.series_uid,
        "sop_instance_uid": file.header.sop_instance_uid,
        "source": source,
    }


def _namesakes(
    session: Session, series_uid: str, files: Sequence[Spooled]
) -> defaultdict[str, list[Spooled]]:
    """The images of the series that share a SOPInstanceUID with one of `files`."""
    rows = session.execute(
        select(ReceivedObject.path, ReceivedObject.header, ReceivedObject.expired_digest).where(
            ReceivedObject.series_uid == series_uid,
            ReceivedObject.sop_instance_uid.in_({file.header.sop_instance_uid for file in files}),
        )
    )
    found: defaultdict[str, list[Spooled]] = defaultdict(list)
    for path, text, expired_digest in rows:
        if text:
            header = ImageHeader.from_json(text)
            found[header.sop_instance_uid].append(Spooled(path, header, expired_digest))
    return found
