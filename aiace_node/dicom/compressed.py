"""Compressed pixel data, through pydicom's decoders."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.uid import UID, JPEGLSTransferSyntaxes, JPEGTransferSyntaxes

from aiace_node.dicom.header import Plane, Rescale

_START_OF_LOSSLESS_FRAME, _HUFFMAN_TABLES, _RESTART_INTERVAL = 0xFFC3, 0xFFC4, 0xFFDD
_START_OF_SCAN = 0xFFDA


def decompress(data: bytes, syntax: str, plane: Plane, rescale: Rescale) -> NDArray[np.uint16]:
    """The stored words. Raises ValueError for damaged data."""
    layout: dict[str, Any] = {
        "rows": plane.rows,
        "columns": plane.columns,
        "number_of_frames": 1,
        "samples_per_pixel": 1,
        "photometric_interpretation": "MONOCHROME2",
        "bits_allocated": 16,
        "bits_stored": rescale.bits_stored,
        "pixel_representation": int(rescale.signed),
        "pixel_keyword": "PixelData",
    }
    try:
        plugin = "pyjpegls" if syntax in JPEGLSTransferSyntaxes else "pylibjpeg"
        if syntax in JPEGTransferSyntaxes:
            # GDCM aborts the whole process over a header that it dislikes. So it gets only what no
            # other decoder reads, and only the segments that are needed, checked.
            plugin = "gdcm"
            data = encapsulate([_bare_jpeg(get_frame(data, 0, number_of_frames=1), plane)])
        pixels, _ = get_decoder(UID(syntax)).as_array(
            data, index=0, decoding_plugin=plugin, **layout
        )
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # The RLE decoder's Rust panics are not Exceptions.
        raise ValueError(f"its {UID(syntax).name} data is damaged") from error
    return pixels.astype(np.uint16)


def _bare_jpeg(stream: bytes, plane: Plane) -> bytes:
    """A lossless JPEG stream without its comments and application segments."""
    kept = [stream[:2]]
    at, frame = 2, (0, 0, 0, 0)
    while (marker := struct.unpack_from(">H", stream, at)[0]) != _START_OF_SCAN:
        end = at + (1 if marker == 0xFFFF else 2 + struct.unpack_from(">H", stream, at + 2)[0])
        if marker == _START_OF_LOSSLESS_FRAME:
            frame = struct.unpack_from(">BHHB", stream, at + 4)
        if marker in (_START_OF_LOSSLESS_FRAME, _HUFFMAN_TABLES, _RESTART_INTERVAL):
            kept.append(stream[at:end])
        at = end
    if not 8 < frame[0] <= 16 or frame[1:] != (plane.rows, plane.columns, 1):
        raise ValueError("the JPEG frame is not the image that the data set describes")
    if b"\xff\xd9" not in stream[at:]:
        raise ValueError("the JPEG stream is cut short")
    return b"".join([*kept, stream[at:]])
