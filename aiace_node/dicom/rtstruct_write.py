"""Structure sets that planning systems accept, following IHE-RO's BRTO profile.

They are written in implicit VR, where a long contour's length does not overflow its field.
"""

import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from pydicom.charset import convert_encodings
from pydicom.uid import (
    CTImageStorage,
    RTStructureSetStorage,
    generate_uid,
)

from aiace_node import __version__
from aiace_node.dicom.decimals import format_contours
from aiace_node.dicom.elements import DicomError, parse
from aiace_node.dicom.encoding import (
    MAX_LENGTH,
    NOT_TEXT,
    Attributes,
    encode,
    encode_items,
    file_meta,
)
from aiace_node.dicom.header import MAX_POSITION_MM
from aiace_node.dicom.series import CtSeries
from aiace_node.geometry.keyhole import join_holes, split_keyholes
from aiace_node.geometry.structure import Polygon, Structure

MANUFACTURER = "aiace-node"
MAX_NAME_CHARACTERS = 64

Holes = Literal["keyhole", "nested"]

_DETACHED_STUDY_MANAGEMENT = "1.2.840.10008.3.1.2.3.1"
COPIED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "FrameOfReferenceUID", "PositionReferenceIndicator"),
)
COPIED_IF_PRESENT = "IssuerOfPatientID", "StudyDescription"


def write_structure_set(
    series: CtSeries,
    structures: Sequence[Structure],
    *,
    model_name: str,
    model_version: str,
    label: str = "AIACE",
    description: str = "",
    sop_instance_uid: str | None = None,
    predecessor_uid: str | None = None,
    operator: str = "",
    holes: Holes = "keyhole",
    created: datetime | None = None,
) -> bytes:
    """An unapproved RTSTRUCT file. With the same UID and time, the same bytes.

    Raises `DicomError` for a name that cannot be written, or a contour that is on no slice.
    """
    _check_names(structures)
    uid = sop_instance_uid or generate_uid(prefix=None)
    created = (created or datetime.now(UTC)).astimezone()
    date, time = created.strftime("%Y%m%d"), created.strftime("%H%M%S")
    model = f"{model_name} {model_version}"
    frame_uid = series.header.frame_of_reference_uid
    images = [
        encode_items([_reference(CTImageStorage, uid)], []) for uid in series.sop_instance_uids
    ]
    numbered = list(enumerate(structures, start=1))
    attributes: dict[str, str | bytes | int | Sequence[Attributes]] = {
        "SOPClassUID": RTStructureSetStorage,
        "SOPInstanceUID": uid,
        "InstanceCreationDate": date,
        "InstanceCreationTime": time,
        "InstanceNumber": 1,
        "Modality": "RTSTRUCT",
        "SeriesInstanceUID": _uid_from(uid),
        "SeriesNumber": 1,
        "SeriesDate": date,
        "SeriesTime": time,
        "SeriesDescription": f"{label} ({model})",
        "OperatorsName": operator,
        "Manufacturer": MANUFACTURER,
        "ManufacturerModelName": model_name,
        "SoftwareVersions": f"{MANUFACTURER} {__version__}, {model}",
        "StructureSetLabel": label,
        "StructureSetName": label,
        "StructureSetDescription": description or f"Model {model}. Review before use.",
        "StructureSetDate": date,
        "StructureSetTime": time,
        "ReferencedFrameOfReferenceSequence": [_referenced_frame(series, images)],
        "StructureSetROISequence": [_roi(n, s, frame_uid, model) for n, s in numbered],
        "ROIContourSequence": [_drawing(n, s, series, images, holes) for n, s in numbered],
        "RTROIObservationsSequence": [_observation(n, s) for n, s in numbered],
        "ApprovalStatus": "UNAPPROVED",
    }
    if predecessor_uid:
        predecessor = _reference(RTStructureSetStorage, predecessor_uid)
        attributes["PredecessorStructureSetSequence"] = [predecessor]
    own_text = "".join(
        [model, label, description, operator]
        + [s.name + s.description + "".join(s.code or ()) for s in structures]
    )
    identity, character_set = _identity(series, own_text)
    encodings = convert_encodings(character_set.split("\\"))
    return file_meta(RTStructureSetStorage, uid) + encode({**attributes, **identity}, encodings)


def segmentation_uid(structure_set_uid: str, part: str = "instance") -> str:
    """Of the set as a DICOM Segmentation: however often it is sent, it is one object."""
    return _uid_from(f"{structure_set_uid} SEG {part}")


def _uid_from(text: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, text).int}"


def _check_names(structures: Sequence[Structure]) -> None:
    if not structures:
        raise DicomError("a structure set needs at least one structure")
    counts = Counter(structure.name.strip().casefold() for structure in structures)
    for name in (structure.name for structure in structures):
        if not name.strip() or len(name) > MAX_NAME_CHARACTERS or NOT_TEXT.search(name):
            raise DicomError(
                f"the structure name {name!r} must have 1 to {MAX_NAME_CHARACTERS} characters, "
                "with no backslash or line break"
            )
        if counts[name.strip().casefold()] > 1:
            raise DicomError(f"more than one structure is named {name!r}; rename one")


def _identity(series: CtSeries, own_text: str) -> tuple[Attributes, str]:
    """Patient, study and frame as the CT has them, and the character set of the whole file.

    The CT's own bytes and character set are kept, since planning systems match patients on them.
    Only where that set cannot hold our text is everything written as UTF-8.
    """
    path = series.slices[0].path
    try:
        ct = parse(path.read_bytes())[0]
    except OSError as error:
        raise DicomError(f"the CT image {path.name} cannot be read: {error.strerror}") from None
    keywords = [*COPIED, *filter(ct.raw, COPIED_IF_PRESENT)]
    character_set = ct.ascii("SpecificCharacterSet")
    if character_set in ("", "ISO_IR 6"):
        character_set = "ISO_IR 100"
    identity: dict[str, str | bytes]
    if own_text.isascii() or _can_hold(character_set, own_text):
        identity = {keyword: ct.raw(keyword).rstrip(b"\0 ") for keyword in keywords}
    else:
        identity = {keyword: ct.text(keyword, character_set).encode() for keyword in keywords}
        character_set = "ISO_IR 192"
    return identity | {"SpecificCharacterSet": character_set.encode("latin-1")}, character_set


def _can_hold(character_set: str, text: str) -> bool:
    if "2022" in character_set or character_set == "ISO_IR 13":
        return False  # Few readers follow escape sequences outside of people's names.
    try:
        text.encode(convert_encodings(character_set)[0])
    except (UnicodeError, LookupError):
        return False
    return True


def _reference(sop_class_uid: str, sop_instance_uid: str) -> Attributes:
    return {"ReferencedSOPClassUID": sop_class_uid, "ReferencedSOPInstanceUID": sop_instance_uid}


def _referenced_frame(series: CtSeries, images: Sequence[bytes]) -> Attributes:
    ct: Attributes = {
        "SeriesInstanceUID": series.header.series_uid,
        "ContourImageSequence": b"".join(images),
    }
    study: Attributes = {
        **_reference(_DETACHED_STUDY_MANAGEMENT, series.header.study_uid),
        "RTReferencedSeriesSequence": [ct],
    }
    return {
        "FrameOfReferenceUID": series.header.frame_of_reference_uid,
        "RTReferencedStudySequence": [study],
    }


def _roi(number: int, structure: Structure, frame_uid: str, model: str) -> Attributes:
    by_model = structure.algorithm in ("AUTOMATIC", "SEMIAUTOMATIC")
    return {
        "ROINumber": number,
        "ReferencedFrameOfReferenceUID": frame_uid,
        "ROIName": structure.name,
        "ROIGenerationAlgorithm": structure.algorithm,
        **({"ROIGenerationDescription": model} if by_model else {}),
        **({"ROIDescription": structure.description} if structure.description else {}),
    }


def _observation(number: int, structure: Structure) -> Attributes:
    codes: list[Attributes] = []
    if code := structure.code:
        keyword = "CodeValue" if len(code.value) <= MAX_LENGTH["SH"] else "LongCodeValue"
        codes = [
            {
                keyword: code.value,
                "CodingSchemeDesignator": code.scheme,
                "CodeMeaning": code.meaning,
            }
        ]
    return {
        "ObservationNumber": number,
        "ReferencedROINumber": number,
        "RTROIInterpretedType": structure.roi_type,
        "ROIInterpreter": "",
        **({"RTROIIdentificationCodeSequence": codes} if codes else {}),
    }


def _drawing(
    number: int, structure: Structure, series: CtSeries, images: Sequence[bytes], holes: Holes
) -> Attributes:
    planes: dict[int, list[Polygon]] = {}
    for z_mm, plane in structure.contours.items():
        if areas := [polygon for polygon in plane if len(polygon) >= 3]:
            if (index := series.grid.slice_at(z_mm)) is None:
                raise DicomError(f"{structure.name} has a contour at z = {z_mm:g}, on no CT slice")
            planes.setdefault(index, []).extend(areas)
    every = [polygon for plane in planes.values() for polygon in plane]
    if every and not np.abs(np.concatenate(every)).max() <= MAX_POSITION_MM:
        raise DicomError(f"{structure.name} has a point that is not a position in the patient")
    arrange = join_holes if holes == "keyhole" else split_keyholes
    placed = [(index, polygon) for index in sorted(planes) for polygon in arrange(planes[index])]
    texts = format_contours([p for _, p in placed], [series.grid.z_mm[i] for i, _ in placed])
    contours: list[Attributes] = [
        {
            "ContourImageSequence": images[index],
            "ContourGeometricType": b"CLOSED_PLANAR",
            "NumberOfContourPoints": len(polygon),
            "ContourData": text,
        }
        for (index, polygon), text in zip(placed, texts, strict=True)
    ]
    return {
        "ROIDisplayColor": b"%d\\%d\\%d" % tuple(structure.color),
        **({"ContourSequence": contours} if contours else {}),
        "ReferencedROINumber": number,
    }
