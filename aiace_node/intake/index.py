"""Turning spooled files into rows: new images, repeats, conflicts, and all that is not a slice."""

import filecmp
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydicom.uid import UID
from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from aiace_node.dicom.header import ImageHeader
from aiace_node.dicom.pixels import same_content
from aiace_node.errors import InputError
from aiace_node.store.database import Store
from aiace_node.store.results import withdraw
from aiace_node.store.tables import Arrival, ReceivedObject, Series
from aiace_node.store.tasks import enqueue


class Spooled(NamedTuple):
    path: str
    header: ImageHeader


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
            first, second = map(self._store.path, key)
            try:
                self._answers[key] = filecmp.cmp(first, second, shallow=False) or same_content(
                    file.header, first, other.header, second
                )
            except (InputError, FileNotFoundError):
                self._answers[key] = False
        return self._answers[key]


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
        if any(comparisons.same(file, other) for other in namesakes):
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
        select(ReceivedObject.path, ReceivedObject.header).where(
            ReceivedObject.series_uid == series_uid,
            ReceivedObject.sop_instance_uid.in_({file.header.sop_instance_uid for file in files}),
        )
    )
    found: defaultdict[str, list[Spooled]] = defaultdict(list)
    for path, text in rows:
        if text:
            header = ImageHeader.from_json(text)
            found[header.sop_instance_uid].append(Spooled(path, header))
    return found
