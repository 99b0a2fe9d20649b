"""A structure set's place: whether it belongs to a CT, and its structures on that CT's slices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aiace_node.dicom.rtstruct_read import StructureSet, snap
from aiace_node.dicom.series import CtSeries
from aiace_node.geometry.image import Grid
from aiace_node.geometry.structure import Structure


@dataclass(frozen=True, eq=False)
class Scan:
    """All that QA needs of a CT; none of it is pixels."""

    series_uid: str
    frame_of_reference_uid: str
    patient_id: str
    patient_name: str
    protocol: str
    scanner: str
    grid: Grid


@dataclass(frozen=True, eq=False)
class Drawing:
    structures: Sequence[Structure]
    """Keyed by the grid's own z."""
    faults: Mapping[str, str] = field(default_factory=dict)
    """By name, why a structure cannot be measured."""
    notes: Mapping[str, str] = field(default_factory=dict)


def scan_of(ct: CtSeries) -> Scan:
    header = ct.header
    return Scan(
        series_uid=header.series_uid,
        frame_of_reference_uid=header.frame_of_reference_uid,
        patient_id=header.patient_id,
        patient_name=header.patient_name,
        protocol=header.protocol_name,
        scanner=header.scanner,
        grid=ct.grid,
    )


def drawing_of(structure_set: StructureSet, grid: Grid) -> Drawing:
    structures, faults, notes = [], dict(structure_set.unreadable), {}
    for original in structure_set.structures:
        structure, note = snap(original, grid)
        structures.append(structure)
        if note and structure.contours:
            notes[structure.name] = note
        elif note:
            faults[structure.name] = "none of its contours lies on a CT slice"
    return Drawing(structures, faults, notes)
