"""A strict, lazy reader of DICOM's byte layout.

pydicom reads a file that was cut in half without complaint, and builds a `Dataset` for each of a
structure set's thousands of items. This notes only where each value lies, and refuses any length
that overruns its container. Dictionary, character sets and pixel decoders remain pydicom's.
"""

import math
import re
from dataclasses import dataclass
from mmap import mmap
from struct import Struct
from typing import Literal, NamedTuple

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import keyword_dict
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, PN_DELIMS, STANDARD_VR, TEXT_VR_DELIMS

from aiace_node.errors import InputError

Buffer = bytes | mmap
ByteOrder = Literal["little", "big"]

MAX_DEPTH = 32
ITEM = 0xFFFEE000
_ITEM_END = 0xFFFEE00D
_SEQUENCE_END = 0xFFFEE0DD
_PIXEL_DATA = 0x7FE00010
_UNDEFINED = 0xFFFFFFFF
_SHORT_PIXELS = "its pixel data is incomplete"
_VRS = frozenset(vr.value.encode() for vr in STANDARD_VR)
_LONG_VRS = frozenset(vr.value.encode() for vr in EXPLICIT_VR_LENGTH_32)
# Without a preamble, a file opens with a command group, file meta or identification attribute.
_BARE_START = re.compile(rb"\0\0\0\0\x04\0\0\0|[\x02\x08]\0.\0", re.DOTALL)
_IMPLICIT = {"little": Struct("<HHI"), "big": Struct(">HHI")}
_EXPLICIT = {"little": Struct("<HH2sH"), "big": Struct(">HH2sH")}


class DicomError(InputError):
    """A DICOM object cannot be used."""

    series_uid = ""
    """The series that it belongs to, where the object could be read that far."""


class NotDicomError(DicomError):
    """The file is of some other kind."""


class TruncatedError(DicomError):
    """The object ends early: it is still being copied, or was cut short."""

    def __init__(self, what: str = "it ends in the middle of an attribute") -> None:
        super().__init__(f"the object is cut short ({what}); export or send it again")


class Span(NamedTuple):
    start: int
    end: int
    explicit: bool
    items: "list[Item] | None" = None
    """Kept where the value had to be walked to find its end."""


@dataclass(slots=True)
class Item:
    """A data set or sequence item. Attributes are asked for by keyword; absent ones are empty."""

    data: Buffer
    byte_order: ByteOrder
    spans: dict[int, Span]

    def __contains__(self, keyword: str) -> bool:
        return keyword_dict[keyword] in self.spans

    def span(self, keyword: str) -> Span | None:
        return self.spans.get(keyword_dict[keyword])

    def raw(self, keyword: str) -> bytes:
        span = self.spans.get(keyword_dict[keyword])
        return self.data[span.start : span.end] if span else b""

    def ascii(self, keyword: str) -> str:
        """A UID, code, date or number as written, without padding."""
        return self.raw(keyword).strip(b"\0 ").decode("latin-1").replace("\0", "")

    def text(self, keyword: str, character_set: str) -> str:
        raw = self.raw(keyword).strip(b"\0 ")
        if raw.isascii() and b"\x1b" not in raw:
            return raw.decode().replace("\0", "")
        is_name = keyword in ("PatientName", "ReviewerName", "OperatorsName")
        try:
            encodings = convert_encodings(character_set.split("\\"))
            text = decode_bytes(raw, encodings, PN_DELIMS if is_name else TEXT_VR_DELIMS)
        except (LookupError, ValueError):
            raise DicomError(f"{keyword} is in an unknown character set") from None
        return text.replace("\0", "")

    def word(self, keyword: str) -> int | None:
        """The bits of a US or SS value, unsigned."""
        raw = self.raw(keyword)
        return int.from_bytes(raw[:2], self.byte_order) if raw else None

    def numbers(self, keyword: str, count: int) -> tuple[float, ...]:
        """Exactly `count` finite DS or IS values."""
        try:
            values = tuple(map(float, self.ascii(keyword).split("\\")))
        except ValueError:
            values = ()
        if len(values) != count or not all(map(math.isfinite, values)):
            wanted = "a number" if count == 1 else f"{count} numbers"
            raise DicomError(f"{keyword} is missing or is not {wanted}")
        return values

    def items(self, keyword: str) -> "list[Item]":
        span = self.spans.get(keyword_dict[keyword])
        if span is None:
            return []
        if span.items is not None:
            return span.items
        return _read_items(self, span.start, span.end, span.explicit, 0, delimited=False)[0]


def parse(data: Buffer) -> tuple[Item, str]:
    """The data set of a file, with or without preamble and file meta, and its transfer syntax."""
    start = 132 if data[128:132] == b"DICM" else 0
    if start == 0 and not _BARE_START.match(data[:8]):
        if len(data) < 132 and not any(data[:128]):
            raise TruncatedError("it ends in the preamble")
        raise NotDicomError("it is not a DICOM file")
    meta = Item(data, "little", {})
    start = _read_elements(meta, start, len(data), True, 0, last_group=2)
    if start == len(data):
        raise TruncatedError("it holds no data set")
    sniffed = (
        ExplicitVRLittleEndian if data[start + 4 : start + 6] in _VRS else ImplicitVRLittleEndian
    )
    syntax = meta.ascii("TransferSyntaxUID") or str(sniffed)
    if syntax == DeflatedExplicitVRLittleEndian:
        raise DicomError("the deflated transfer syntax is not supported; export it uncompressed")
    root = Item(data, "big" if syntax == ExplicitVRBigEndian else "little", {})
    try:
        _read_elements(root, start, len(data), True, 0)
    except DicomError as error:
        error.series_uid = root.ascii("SeriesInstanceUID")
        raise
    return root, syntax


def _read_elements(
    item: Item,
    at: int,
    end: int,
    explicit: bool,
    depth: int,
    delimited: bool = False,
    last_group: int = 0xFFFF,
) -> int:
    """Fill `item.spans`, and return where the item ends."""
    data, spans, order = item.data, item.spans, item.byte_order
    # Some writers declare explicit VR and then write implicit, throughout or inside sequences.
    explicit = explicit and data[at + 4 : at + 6] in _VRS
    unpack_implicit, unpack_explicit = _IMPLICIT[order].unpack_from, _EXPLICIT[order].unpack_from
    while at + 8 <= end:
        group, number, length = unpack_implicit(data, at)
        tag = group << 16 | number
        if group > last_group:
            return at
        if tag == _ITEM_END and delimited:
            return at + 8
        if tag in spans:
            if tag == 0 and depth == 0 and not data[at:end].strip(b"\0"):
                return end  # Padded to a block size.
            raise DicomError(f"the object is damaged: ({group:04X},{number:04X}) occurs twice")
        nested_explicit = explicit
        if explicit:
            _, _, vr, length = unpack_explicit(data, at)
            if vr in _LONG_VRS:
                length = int.from_bytes(data[at + 8 : at + 12], order)
                at += 4
                nested_explicit = vr != b"UN"
        at += 8
        if length == _UNDEFINED and tag == _PIXEL_DATA:
            after = _skip_fragments(data, at, end)
            spans[tag] = Span(at, after, nested_explicit, [])
        elif length == _UNDEFINED:
            items, after = _read_items(item, at, end, nested_explicit, depth + 1, delimited=True)
            spans[tag] = Span(at, after, nested_explicit, items)
        elif (after := at + length) > end:
            raise TruncatedError(_SHORT_PIXELS) if tag == _PIXEL_DATA else TruncatedError()
        else:
            spans[tag] = Span(at, after, nested_explicit)
        at = after
        if tag == _PIXEL_DATA and depth == 0:
            return end  # Nothing that follows is of use, and some archives leave rubbish there.
    if delimited or data[at:end].strip(b"\0"):
        raise TruncatedError
    return end


def _read_items(
    parent: Item, at: int, end: int, explicit: bool, depth: int, delimited: bool
) -> tuple[list[Item], int]:
    """A sequence's items, and where it ends."""
    if depth > MAX_DEPTH:
        raise DicomError(f"its sequences are nested more than {MAX_DEPTH} deep")
    data, order = parent.data, parent.byte_order
    items: list[Item] = []
    while at + 8 <= end:
        group, number, length = _IMPLICIT[order].unpack_from(data, at)
        tag, at = group << 16 | number, at + 8
        if tag == _SEQUENCE_END:
            return items, at
        if tag != ITEM:
            raise DicomError("the object is damaged: a sequence holds something other than items")
        item = Item(data, order, {})
        if length == _UNDEFINED:
            at = _read_elements(item, at, end, explicit, depth + 1, delimited=True)
        elif at + length > end:
            raise TruncatedError
        else:
            at = _read_elements(item, at, at + length, explicit, depth + 1)
        items.append(item)
    if delimited or at != end:
        raise TruncatedError
    return items, at


def _skip_fragments(data: Buffer, at: int, end: int) -> int:
    """Where encapsulated pixel data ends."""
    while at + 8 <= end:
        group, number, length = _IMPLICIT["little"].unpack_from(data, at)
        if group << 16 | number == _SEQUENCE_END:
            return at + 8
        if group << 16 | number != ITEM:
            break
        at += 8 + length
    raise TruncatedError(_SHORT_PIXELS)
