"""Structure sets as planning systems really write them."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom.uid import RTStructureSetStorage

from aiace_node.dicom.decimals import parse_decimals
from aiace_node.dicom.elements import DicomError, Item, TruncatedError, parse
from aiace_node.dicom.header import MAX_POSITION_MM
from aiace_node.geometry.image import SAME_SLICE_MM, Floats, Grid
from aiace_node.geometry.keyhole import split_keyholes
from aiace_node.geometry.structure import Code, Polygon, Structure

MAX_BYTES = 512 * 2**20
MAX_STRUCTURES = 2000
COPY_SUFFIX = re.compile(r" ?\(\d+\)$")
"""What a planning system appends when it imports a name that it already has."""

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_SHADE = re.compile(r"(\d{1,3})[.\d]*")


@dataclass(frozen=True, eq=False)
class StructureSet:
    structures: list[Structure]
    """In the file's order, empty ones included. Keyholes are split into outline and hole."""
    points: Mapping[str, tuple[float, ...]]
    """POINT ROIs, such as the isocentre, as (x, y, z). They are not among the structures."""
    unreadable: Mapping[str, str]
    """By name, why a structure is not whole: it has contours that are open or not axial."""
    sop_instance_uid: str
    study_uid: str
    referenced_series_uids: tuple[str, ...]
    referenced_image_uids: frozenset[str]
    frame_of_reference_uids: tuple[str, ...]
    predecessor_uid: str
    patient_id: str
    patient_name: str
    label: str
    description: str
    created: str
    """StructureSetDate and StructureSetTime run together; empty if the file has neither."""
    approval: str
    reviewer: str
    operators: str
    manufacturer: str
    model_name: str
    software_versions: str

    @property
    def ambiguous_names(self) -> set[str]:
        """Names that could be taken for each other, as `Heart` and `Heart (1)`."""
        stems = [COPY_SUFFIX.sub("", structure.name).casefold() for structure in self.structures]
        counts = Counter(stems)
        return {s.name for s, stem in zip(self.structures, stems, strict=True) if counts[stem] > 1}


def read_structure_set(source: Path | bytes) -> StructureSet:
    """Raises `DicomError`, with the cause, for anything but a whole structure set."""
    try:
        if (len(source) if isinstance(source, bytes) else source.stat().st_size) > MAX_BYTES:
            raise DicomError(f"it is over the limit of {MAX_BYTES >> 20} MB")
        return _read(parse(source if isinstance(source, bytes) else source.read_bytes())[0])
    except (DicomError, OSError) as error:
        where = "The structure set" if isinstance(source, bytes) else source
        raise DicomError(f"{where} cannot be read: {error}") from None


def snap(structure: Structure, grid: Grid) -> tuple[Structure, str]:
    """The structure on the grid's own slices, and a note of the planes that lie on none."""
    contours: dict[float, list[Polygon]] = {}
    dropped = 0
    for z_mm, polygons in structure.contours.items():
        if (index := grid.slice_at(z_mm)) is None:
            dropped += 1
        else:
            contours.setdefault(float(grid.z_mm[index]), []).extend(polygons)
    note = (
        f"{dropped} of {len(structure.contours)} contour planes lie between or beyond the CT "
        "slices; only those on a slice are used"
    )
    return replace(structure, contours=contours), note if dropped else ""


def _read(root: Item) -> StructureSet:
    if root.ascii("SOPClassUID") != RTStructureSetStorage:
        raise DicomError("it is not an RT Structure Set")
    if "ROIContourSequence" not in root:
        raise TruncatedError("it has no ROIContourSequence")
    character_set = root.ascii("SpecificCharacterSet")
    rois = _by_number(root.items("StructureSetROISequence"), "ROINumber")
    drawings = _by_number(root.items("ROIContourSequence"), "ReferencedROINumber")
    observations = _by_number(root.items("RTROIObservationsSequence"), "ReferencedROINumber")
    if len(rois) > MAX_STRUCTURES:
        raise DicomError(f"it has {len(rois)} structures; the limit is {MAX_STRUCTURES}")

    structures, points, unreadable = [], {}, {}
    all_contours: list[Item] = []
    for number, (roi, *others) in rois.items():
        if others:
            raise DicomError(f"several structures have the ROINumber {number}")
        structure = _describe(roi, drawings.get(number), observations.get(number), character_set)
        contours = [c for item in drawings.get(number, []) for c in item.items("ContourSequence")]
        all_contours += contours
        kinds = [contour.ascii("ContourGeometricType") for contour in contours]
        closed = [contour for contour, kind in zip(contours, kinds, strict=True) if kind in _CLOSED]
        if set(kinds) == {"POINT"}:
            points[structure.name] = tuple(_vertices(contours[:1], number)[0][:1].ravel().tolist())
            continue
        planes, all_axial = _planes(*_vertices(closed, number))
        if not all_axial or set(kinds) - {*_CLOSED, "POINT"}:
            unreadable[structure.name] = "it has contours that are " + (
                "not closed" if all_axial else "not axial"
            )
        structures.append(replace(structure, contours=planes))

    frames = root.items("ReferencedFrameOfReferenceSequence")
    studies = [study for frame in frames for study in frame.items("RTReferencedStudySequence")]
    series = [one for study in studies for one in study.items("RTReferencedSeriesSequence")]
    images = _image_uids(series) or _image_uids(all_contours)
    predecessors = root.items("PredecessorStructureSetSequence")
    return StructureSet(
        structures=structures,
        points=points,
        unreadable=unreadable,
        sop_instance_uid=root.ascii("SOPInstanceUID"),
        study_uid=root.ascii("StudyInstanceUID"),
        referenced_series_uids=_distinct(series, "SeriesInstanceUID"),
        referenced_image_uids=frozenset(images),
        frame_of_reference_uids=(
            _distinct([roi for roi, *_ in rois.values()], "ReferencedFrameOfReferenceUID")
            or _distinct([*frames, root], "FrameOfReferenceUID")
        ),
        predecessor_uid=predecessors[0].ascii("ReferencedSOPInstanceUID") if predecessors else "",
        patient_id=root.text("PatientID", character_set),
        patient_name=root.text("PatientName", character_set),
        label=root.text("StructureSetLabel", character_set),
        description=root.text("StructureSetDescription", character_set),
        created=root.ascii("StructureSetDate") + root.ascii("StructureSetTime"),
        approval=root.ascii("ApprovalStatus"),
        reviewer=root.text("ReviewerName", character_set),
        operators=root.text("OperatorsName", character_set),
        manufacturer=root.text("Manufacturer", character_set),
        model_name=root.text("ManufacturerModelName", character_set),
        software_versions=root.text("SoftwareVersions", character_set),
    )


def _by_number(items: Sequence[Item], keyword: str) -> dict[int, list[Item]]:
    """Planning systems omit and reorder items, so only the numbers join them."""
    grouped = defaultdict(list)
    for item in items:
        grouped[int(item.numbers(keyword, 1)[0])].append(item)
    return grouped


def _distinct(items: Sequence[Item], keyword: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (item.ascii(keyword) for item in items))))


def _image_uids(items: Sequence[Item]) -> tuple[str, ...]:
    images = [image for item in items for image in item.items("ContourImageSequence")]
    return _distinct(images, "ReferencedSOPInstanceUID")


def _describe(
    roi: Item, drawings: list[Item] | None, observations: list[Item] | None, character_set: str
) -> Structure:
    structure = Structure(
        name=roi.text("ROIName", character_set) or f"ROI {roi.ascii('ROINumber')}",
        contours={},
        roi_type=observations[0].ascii("RTROIInterpretedType") if observations else "",
        description=roi.text("ROIDescription", character_set),
        algorithm="",
    )
    for algorithm in ("AUTOMATIC", "SEMIAUTOMATIC", "MANUAL"):
        if roi.ascii("ROIGenerationAlgorithm") == algorithm:
            structure = replace(structure, algorithm=algorithm)
    if drawings and len(rgb := _SHADE.findall(drawings[0].ascii("ROIDisplayColor"))) == 3:
        red, green, blue = (min(int(value), 255) for value in rgb)
        structure = replace(structure, color=(red, green, blue))
    if observations and (codes := observations[0].items("RTROIIdentificationCodeSequence")):
        keywords = "CodeValue", "CodingSchemeDesignator", "CodeMeaning"
        code = Code(*(codes[0].text(keyword, character_set) for keyword in keywords))
        structure = replace(structure, code=code if all(code) else None)
    return structure


def _vertices(contours: Sequence[Item], number: int) -> tuple[Floats, list[int]]:
    """All (x, y, z) of these contours, and how many each has. Empty contours are left out."""
    texts, sizes = [], []
    for contour in contours:
        if text := contour.raw("ContourData").strip(b"\0 \\"):
            size, extra = divmod(text.count(b"\\") + 1, 3)
            stated = contour.ascii("NumberOfContourPoints")
            if extra or (stated.isdecimal() and float(stated) > size + 1):
                raise DicomError(f"a contour of ROI {number} lacks some of its coordinates")
            texts.append(text)
            sizes.append(size)
    try:
        values = parse_decimals(b"\\".join(texts))
    except ValueError:
        raise DicomError(f"a contour of ROI {number} has a coordinate that is no number") from None
    if not (np.abs(values) <= MAX_POSITION_MM).all():
        raise DicomError(f"a contour of ROI {number} lies beyond {MAX_POSITION_MM:.0f} mm")
    return values.reshape(-1, 3), sizes


def _planes(vertices: Floats, sizes: list[int]) -> tuple[dict[float, list[Polygon]], bool]:
    """The axial polygons by z, and whether there were no others."""
    if not sizes:
        return {}, True
    xy, z = np.ascontiguousarray(vertices[:, :2]), vertices[:, 2]
    ends = np.cumsum(sizes)
    starts = ends - sizes
    axial = np.maximum.reduceat(z, starts) - np.minimum.reduceat(z, starts) <= SAME_SLICE_MM
    closed_twice = (xy[starts] == xy[ends - 1]).all(axis=1)
    # Only a polygon that visits a vertex twice can be a keyhole; one sort finds the few that may.
    keys = xy[:, 0] + np.pi * xy[:, 1] + np.e * np.repeat(starts, sizes)
    keys[ends[closed_twice] - 1] = np.nan
    ordered = np.sort(keys)
    revisits = np.add.reduceat(np.isin(keys, ordered[1:][np.diff(ordered) == 0]), starts) > 0
    ends -= closed_twice

    planes: dict[float, list[Polygon]] = {}
    plane_mm = -np.inf
    for index in np.argsort(z[starts], kind="stable").tolist():
        polygon = xy[starts[index] : ends[index]]
        if not axial[index] or len(polygon) < 3:
            continue
        if z[starts[index]] - plane_mm > SAME_SLICE_MM / 2:
            plane_mm = float(z[starts[index]])
        if loops := split_keyholes([polygon]) if revisits[index] else [polygon]:
            planes.setdefault(plane_mm, []).extend(loops)
    return planes, bool(axial.all())
