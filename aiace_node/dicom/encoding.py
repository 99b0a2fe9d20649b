"""Attributes to bytes, in implicit VR little endian, without a `Dataset` for every item."""

import re
import struct
from collections.abc import Mapping, Sequence

from pydicom.charset import encode_string
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.uid import PYDICOM_IMPLEMENTATION_UID, ImplicitVRLittleEndian

from aiace_node.dicom.elements import ITEM

Attributes = Mapping[str, "str | bytes | int | Sequence[Attributes]"]
"""Values by keyword. Numbers are written as IS."""

MAX_LENGTH = {"SH": 16, "CS": 16, "LO": 64, "PN": 64, "ST": 1024}
NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]")
_HEAD = struct.Struct("<HHI")


def file_meta(
    sop_class_uid: str, sop_instance_uid: str, transfer_syntax: str = ImplicitVRLittleEndian
) -> bytes:
    """The start of a DICOM file. Through pydicom, it would take as long as a synced write."""
    uids = {
        0x02: sop_class_uid,
        0x03: sop_instance_uid,
        0x10: transfer_syntax,
        0x12: PYDICOM_IMPLEMENTATION_UID,
    }
    group = struct.pack("<HH2sxxIBB", 2, 1, b"OB", 2, 0, 1)
    for element, uid in uids.items():
        value = uid.encode() + bytes(len(uid.encode()) % 2)
        group += struct.pack("<HH2sH", 2, element, b"UI", len(value)) + value
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(group)) + group


def encode(attributes: Attributes, encodings: Sequence[str]) -> bytes:
    """Bytes go as they are; text is cut to the length its VR allows."""
    parts = []
    for tag, value in sorted((keyword_dict[key], value) for key, value in attributes.items()):
        if isinstance(value, int):
            value = b"%d" % value
        elif isinstance(value, str):
            value = _text(value, dictionary_VR(tag), encodings)
        elif not isinstance(value, bytes):
            value = encode_items(value, encodings)
        if len(value) % 2:
            value += b"\0" if dictionary_VR(tag) == "UI" else b" "
        parts += [_HEAD.pack(tag >> 16, tag & 0xFFFF, len(value)), value]
    return b"".join(parts)


def _text(text: str, vr: str, encodings: Sequence[str]) -> bytes:
    text = NOT_TEXT.sub(" ", text)[: MAX_LENGTH.get(vr)]
    return text.encode() if text.isascii() else encode_string(text, encodings)


def encode_items(items: Sequence[Attributes], encodings: Sequence[str]) -> bytes:
    encoded = (encode(item, encodings) for item in items)
    return b"".join(_HEAD.pack(ITEM >> 16, ITEM & 0xFFFF, len(item)) + item for item in encoded)
