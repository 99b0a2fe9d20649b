"""A department's past pairs, from any auto-contouring."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from aiace_node.dicom.belonging import mismatch
from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.folder import read_headers
from aiace_node.dicom.rtstruct_read import StructureSet, read_structure_set
from aiace_node.dicom.rtstruct_write import MANUFACTURER
from aiace_node.dicom.series import SeriesError, Slice, build_series
from aiace_node.errors import InputError
from aiace_node.qa.origins import Automatic, NotPaired, Origin
from aiace_node.qa.pairing import new_return, settle
from aiace_node.qa.records import UNKNOWN, Review
from aiace_node.qa.sets import scan_of
from aiace_node.settings import Qa
from aiace_node.store.database import Store
from aiace_node.store.qa import QaReturn
from aiace_node.store.tables import now


@dataclass
class Archive:
    """What the folders hold. Only headers are kept in memory."""

    slices: dict[str, dict[str, Slice]] = field(default_factory=lambda: defaultdict(dict))
    automatic: dict[str, list[Automatic]] = field(default_factory=lambda: defaultdict(list))
    adjusted: list[Path] = field(default_factory=list)
    damaged_series: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)

    def note_damage(self, path: Path, error: Exception) -> None:
        """One damaged file costs its own case, and not the whole import."""
        self.damaged_series.add(getattr(error, "series_uid", ""))
        if (problem := f"{path}: {error}") not in self.problems:
            self.problems.append(problem)

    def series_of(self, structure_set: StructureSet) -> str | None:
        if named := structure_set.referenced_series_uids:
            return next((uid for uid in named if uid in self.slices), None)
        images = structure_set.referenced_image_uids
        return next((u for u, files in self.slices.items() if not images.isdisjoint(files)), None)

    def origin(self, _: Store, returned: StructureSet) -> Origin:
        if (uid := self.series_of(returned)) is None:
            raise NotPaired("Its CT series is not in the CT folder.")
        if uid in self.damaged_series:
            raise NotPaired("An image of its CT series is damaged.")
        try:
            scan = scan_of(build_series(self.slices[uid].values()))
        except SeriesError as error:
            codes = ", ".join(problem.code.replace("_", " ") for problem in error.problems)
            raise NotPaired(f"Its CT images make no volume: {codes}.") from None
        fitting = [a for a in self.automatic[uid] if not mismatch(read_structure_set(a.path), scan)]
        if not fitting:
            raise NotPaired("There is no automatic structure set of its CT series and patient.")
        return Origin(scan, fitting)


def read_archive(automatic: Path, adjusted: Path, ct: Path, model_version: str = "") -> Archive:
    """Each folder is searched to any depth. Without `model_version`, each file names its own."""
    first, second = automatic.resolve(), adjusted.resolve()
    if first.is_relative_to(second) or second.is_relative_to(first):
        raise InputError("keep the automatic and the adjusted sets in two separate folders")
    archive = Archive()
    for path, header in read_headers(ct, archive.note_damage):
        if header.is_slice:
            archive.slices[header.series_uid][header.sop_instance_uid] = Slice(path, header)
    for path, structure_set in _structure_sets(automatic, archive):
        if uid := archive.series_of(structure_set):
            archive.automatic[uid].append(Automatic(path, model_version or _maker(structure_set)))
    dated = [(found.created, path) for path, found in _structure_sets(adjusted, archive)]
    archive.adjusted = [path for _, path in sorted(dated)]
    if not archive.adjusted:
        raise InputError("\n".join([*archive.problems, f"{adjusted} holds no structure set"]))
    return archive


def import_pair(store: Store, settings: Qa, archive: Archive, adjusted: Path) -> QaReturn:
    data = adjusted.read_bytes()
    row = new_return(store, data, "import", Review(), _created_at(read_structure_set(data)))
    with store.write() as session:
        session.add(row)
    return settle(store, settings, row.id, archive.origin)


def _maker(made: StructureSet) -> str:
    if made.manufacturer == MANUFACTURER:
        # As a live pair records it, so that the two count as one model.
        return made.software_versions.partition(", ")[2] or UNKNOWN
    parts = made.manufacturer, made.model_name, made.software_versions
    return " ".join(filter(None, parts)) or UNKNOWN


def _created_at(structure_set: StructureSet) -> datetime:
    digits = re.sub(r"\D", "", structure_set.created)[:14].ljust(14, "0")
    try:
        return datetime.strptime(digits, "%Y%m%d%H%M%S").astimezone()
    except (ValueError, OverflowError):
        return now()


def _structure_sets(folder: Path, archive: Archive) -> Iterator[tuple[Path, StructureSet]]:
    for path, header in read_headers(folder, archive.note_damage):
        if header.is_structure_set:
            try:
                yield path, read_structure_set(path)
            except DicomError as error:
                archive.problems.append(str(error))
