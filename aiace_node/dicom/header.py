"""What the node needs to know of one DICOM object, read once, on arrival."""

import json
import mmap
import re
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom.uid import (
    JPEG2000,
    CTImageStorage,
    EnhancedCTImageStorage,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    JPEG2000Lossless,
    JPEGLossless,
    JPEGLosslessSV1,
    JPEGLSLossless,
    JPEGLSNearLossless,
    LegacyConvertedEnhancedCTImageStorage,
    RLELossless,
    RTStructureSetStorage,
)

from aiace_node.dicom.elements import Buffer, DicomError, Item, TruncatedError, parse

MULTI_FRAME_CT = (EnhancedCTImageStorage, LegacyConvertedEnhancedCTImageStorage)
UNCOMPRESSED = (ExplicitVRLittleEndian, ImplicitVRLittleEndian, ExplicitVRBigEndian)
COMPRESSED = (
    JPEGLosslessSV1,
    JPEGLossless,
    JPEGLSLossless,
    JPEG2000Lossless,
    RLELossless,
    JPEGLSNearLossless,
    JPEG2000,
)
MAX_SIDE_PIXELS = 2048
MAX_POSITION_MM = 100_000.0

# Leading zeros break the standard, but scanners send them. UIDs become file names.
_UID = re.compile(r"(?=.{1,64}\Z)[0-9]+(\.[0-9]+)*")


@dataclass(frozen=True)
class Plane:
    """Where a slice lies, in the order in which the file stores it."""

    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing_mm: tuple[float, ...]
    """Between rows, then between columns."""
    rows: int
    columns: int


@dataclass(frozen=True)
class Rescale:
    """How 16-bit words become Hounsfield units."""

    slope: float
    intercept: float
    signed: bool
    bits_stored: int
    padding: tuple[int, ...]
    """The words, unsigned, at the two ends of the padding range; empty if there is none."""
    unit: str


@dataclass(frozen=True)
class ImageHeader:
    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    study_uid: str
    frame_of_reference_uid: str
    transfer_syntax_uid: str
    patient_id: str
    patient_name: str
    patient_birth_date: str
    image_type: str
    """As written, with backslashes between the values."""
    protocol_name: str
    series_description: str
    study_date: str
    scanner: str
    """Manufacturer, model and station name."""
    fault: str = ""
    """Why a CT slice cannot be used. It then has no plane."""
    plane: Plane | None = None
    rescale: Rescale | None = None
    pixel_offset: int = 0
    pixel_length: int = 0

    @property
    def is_localizer(self) -> bool:
        return "LOCALIZER" in self.image_type.upper()

    @property
    def is_slice(self) -> bool:
        """Whether this belongs in a CT volume; localizers and dose reports do not."""
        return self.sop_class_uid == CTImageStorage and not self.is_localizer

    @property
    def is_structure_set(self) -> bool:
        return self.sop_class_uid == RTStructureSetStorage

    @property
    def patient(self) -> tuple[str, str, str]:
        """Equal for two objects of one patient."""
        return self.patient_id, self.patient_name.rstrip("^= "), self.patient_birth_date

    @property
    def meaning(self) -> tuple[object, ...]:
        """All that decides whose pixels these are and where they lie."""
        uids = self.sop_class_uid, self.study_uid, self.series_uid, self.frame_of_reference_uid
        return self.patient, uids, self.is_slice, self.plane, self.fault

    def to_json(self) -> str:
        return json.dumps(self, default=vars, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "ImageHeader":
        fields = json.loads(text)
        for name, kind in (("plane", Plane), ("rescale", Rescale)):
            if part := fields[name]:
                fields[name] = kind(
                    **{k: tuple(v) if isinstance(v, list) else v for k, v in part.items()}  # type: ignore[arg-type]
                )
        return cls(**fields)


def read_header(source: Path | bytes) -> ImageHeader:
    """The header of a DICOM file of any class. Its offsets refer to exactly these bytes.

    Raises `TruncatedError` for an object that ends early, `NotDicomError` for a file of another
    kind, and `DicomError` for one that is damaged or whose UIDs are not UIDs. The pixels are
    not read.
    """
    if isinstance(source, bytes):
        return _read(source)
    if source.stat().st_size == 0:
        return _read(b"")  # An empty file cannot be mapped.
    with source.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _read(data)


def is_uid(text: str) -> bool:
    return _UID.fullmatch(text) is not None


def _read(data: Buffer) -> ImageHeader:
    root, syntax = parse(data)
    try:
        header = _identify(root, syntax)
        if header.is_slice:
            header = _with_pixels(header, root)
        _check_uids(header)
    except DicomError as error:
        error.series_uid = root.ascii("SeriesInstanceUID")
        raise
    return header


def _identify(root: Item, syntax: str) -> ImageHeader:
    character_set = root.ascii("SpecificCharacterSet")
    scanner = ("Manufacturer", "ManufacturerModelName", "StationName")
    return ImageHeader(
        sop_class_uid=root.ascii("SOPClassUID"),
        sop_instance_uid=root.ascii("SOPInstanceUID"),
        series_uid=root.ascii("SeriesInstanceUID"),
        study_uid=root.ascii("StudyInstanceUID"),
        frame_of_reference_uid=root.ascii("FrameOfReferenceUID"),
        transfer_syntax_uid=syntax,
        patient_id=root.text("PatientID", character_set),
        patient_name=root.text("PatientName", character_set),
        patient_birth_date=root.ascii("PatientBirthDate"),
        image_type=root.ascii("ImageType"),
        protocol_name=root.text("ProtocolName", character_set),
        series_description=root.text("SeriesDescription", character_set),
        study_date=root.ascii("StudyDate"),
        scanner=" ".join(filter(None, (root.text(key, character_set) for key in scanner))),
    )


def _check_uids(header: ImageHeader) -> None:
    for keyword, uid in (
        ("SOPClassUID", header.sop_class_uid),
        ("SOPInstanceUID", header.sop_instance_uid),
        ("StudyInstanceUID", header.study_uid),
        ("SeriesInstanceUID", header.series_uid),
    ):
        if not is_uid(uid):
            cause = "is not up to 64 digits and dots" if uid else "is missing"
            raise DicomError(f"its {keyword} {cause}")


def _with_pixels(header: ImageHeader, root: Item) -> ImageHeader:
    span = root.span("PixelData")
    if span is None:
        raise TruncatedError("it has no pixel data")
    compressed = span.items is not None
    try:
        if header.transfer_syntax_uid not in (COMPRESSED if compressed else UNCOMPRESSED):
            raise DicomError("its pixels are in an unsupported transfer syntax")
        if not is_uid(header.frame_of_reference_uid):
            raise DicomError("FrameOfReferenceUID is missing or is not a UID")
        plane, rescale = _plane(root), _rescale(root)
        length = span.end - span.start
        if not compressed and length >= 2 * plane.rows * (plane.columns + 1):
            raise DicomError("it holds more pixels than Rows and Columns say")
    except DicomError as error:
        return replace(header, fault=str(error))
    if not compressed and length < 2 * plane.rows * plane.columns:
        raise TruncatedError("it holds fewer pixels than Rows and Columns say")
    return replace(
        header, plane=plane, rescale=rescale, pixel_offset=span.start, pixel_length=length
    )


def _plane(root: Item) -> Plane:
    plane = Plane(
        position_mm=root.numbers("ImagePositionPatient", 3),
        orientation=root.numbers("ImageOrientationPatient", 6),
        pixel_spacing_mm=root.numbers("PixelSpacing", 2),
        rows=root.word("Rows") or 0,
        columns=root.word("Columns") or 0,
    )
    if not all(2 <= side <= MAX_SIDE_PIXELS for side in (plane.rows, plane.columns)):
        raise DicomError(
            f"it has {plane.columns} x {plane.rows} pixels, and a side must have "
            f"2 to {MAX_SIDE_PIXELS}"
        )
    if not all(0.01 <= spacing <= 20 for spacing in plane.pixel_spacing_mm):
        raise DicomError("PixelSpacing is not between 0.01 and 20 mm")
    if max(map(abs, plane.position_mm)) > MAX_POSITION_MM:
        raise DicomError(f"ImagePositionPatient is beyond {MAX_POSITION_MM:.0f} mm")
    if max(map(abs, plane.orientation)) > 1.01:
        raise DicomError("ImageOrientationPatient does not hold direction cosines")
    return plane


def _rescale(root: Item) -> Rescale:
    bits_stored = root.word("BitsStored") or 16
    if root.word("BitsAllocated") != 16 or root.word("SamplesPerPixel") not in (1, None):
        raise DicomError("it is not a 16-bit greyscale image")
    if not 8 <= bits_stored <= 16 or root.word("HighBit") not in (bits_stored - 1, None):
        raise DicomError("BitsStored and HighBit do not describe the low 8 to 16 bits")
    (slope,), (intercept,) = root.numbers("RescaleSlope", 1), root.numbers("RescaleIntercept", 1)
    if not 0 < abs(slope) < 1e6:
        raise DicomError(f"RescaleSlope is {slope:g}")
    first, last = root.word("PixelPaddingValue"), root.word("PixelPaddingRangeLimit")
    return Rescale(
        slope=slope,
        intercept=intercept,
        signed=root.word("PixelRepresentation") == 1,
        bits_stored=bits_stored,
        padding=() if first is None else (first, first if last is None else last),
        unit=root.ascii("RescaleType"),
    )
