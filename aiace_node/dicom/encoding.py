"""Attributes to bytes, in implicit VR little endian, without a `Dataset` for every item."""

import re
import struct
from collections.abc import Mapping, Sequence
from io import BytesIO

from pydicom.charset import encode_string
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataset import FileMetaDataset
from pydicom.filewriter import write_file_meta_info
from pydicom.uid import UID, ImplicitVRLittleEndian

from aiace_node.dicom.elements import ITEM

Attributes = Mapping[str, "str | bytes | int | Sequence[Attributes]"]
"""Values by keyword. Numbers are written as IS."""

MAX_LENGTH = {"SH": 16, "CS": 16, "LO": 64, "PN": 64, "ST": 1024}
NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]")
_HEAD = struct.Struct("<HHI")


def file_meta(sop_class_uid: UID, sop_instance_uid: str) -> bytes:
    meta = FileMetaDataset()
    meta.MediaStorageSOPClassUID = sop_class_uid
    meta.MediaStorageSOPInstanceUID = UID(sop_instance_uid)
    meta.TransferSyntaxUID = ImplicitVRLittleEndian
    buffer = BytesIO()
    write_file_meta_info(buffer, meta)  # type: ignore[arg-type]
    return bytes(128) + b"DICM" + buffer.getvalue()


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
