"""Pixels in Hounsfield units, turned to the grid's orientation."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom.uid import ExplicitVRBigEndian

from aiace_node.dicom.compressed import decompress
from aiace_node.dicom.elements import DicomError
from aiace_node.dicom.header import UNCOMPRESSED, ImageHeader, Plane, Rescale
from aiace_node.dicom.series import CtSeries, turn_of
from aiace_node.geometry.image import AIR_HU, Hounsfield, Image

LOWEST_HU = -1024
"""Anything lower is padding that the scanner did not declare."""


def load_image(series: CtSeries) -> Image:
    voxels = np.empty(series.grid.shape, dtype=np.int16)
    threads = min(os.cpu_count() or 1, 8)

    def fill(indices: NDArray[np.intp]) -> None:
        for index in indices:
            path, header = series.slices[index]
            _read_into(voxels[index], header, path)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, np.array_split(np.arange(len(voxels)), threads)))
    return Image(voxels, series.grid)


def load_slice(series: CtSeries, index: int) -> Hounsfield:
    """`load_image(series).voxels[index]`, reading that one file."""
    path, header = series.slices[index]
    pixels = np.empty(series.grid.shape[1:], dtype=np.int16)
    _read_into(pixels, header, path)
    return pixels


def same_content(
    first: ImageHeader, first_source: Path | bytes, second: ImageHeader, second_source: Path | bytes
) -> bool:
    """Whether two objects with one UID are the same, in whatever transfer syntax each came."""
    if first.meaning != second.meaning or first.plane is None:
        return False
    return np.array_equal(_read(first, first_source), _read(second, second_source))


def pixel_digest(header: ImageHeader, source: Path | bytes) -> str:
    """Of the Hounsfield units, so the same in any lossless transfer syntax. It is stored."""
    return hashlib.sha256(_read(header, source).astype("<i2", copy=False).data).hexdigest()


def _read(header: ImageHeader, source: Path | bytes) -> Hounsfield:
    if header.plane is None:
        raise DicomError(header.fault)
    shape = header.plane.rows, header.plane.columns
    pixels = np.empty(shape[::-1] if turn_of(header.plane).transpose else shape, np.int16)
    _read_into(pixels, header, source)
    return pixels


def _read_into(out: Hounsfield, header: ImageHeader, source: Path | bytes) -> None:
    assert header.plane is not None and header.rescale is not None
    try:
        words = _words(_pixel_data(header, source), header, header.plane, header.rescale)
    except (OSError, ValueError) as error:
        raise DicomError(
            f"the pixels of image {header.sop_instance_uid} cannot be read ({error}); send it again"
        ) from error
    words = turn_of(header.plane).view(words)
    # Every word is in the table, and any mode but "raise" writes to `out` without a buffer.
    _hounsfield_table(header.rescale).take(words, out=out, mode="wrap")


def _pixel_data(header: ImageHeader, source: Path | bytes) -> bytes:
    if isinstance(source, bytes):
        return source[header.pixel_offset : header.pixel_offset + header.pixel_length]
    with source.open("rb", buffering=0) as file:
        data = os.pread(file.fileno(), header.pixel_length, header.pixel_offset)
    if len(data) < header.pixel_length:
        raise OSError("the file has become shorter")
    return data


def _words(data: bytes, header: ImageHeader, plane: Plane, rescale: Rescale) -> NDArray[np.uint16]:
    syntax = header.transfer_syntax_uid
    if syntax in UNCOMPRESSED:
        dtype = ">u2" if syntax == ExplicitVRBigEndian else "<u2"
        return np.frombuffer(data, dtype, plane.rows * plane.columns).reshape(plane.rows, -1)
    return decompress(data, syntax, plane, rescale)


@lru_cache(maxsize=8)
def _hounsfield_table(rescale: Rescale) -> Hounsfield:
    """The value of every 16-bit word, so that one pass masks, rescales, pads and saturates."""
    spare_bits = 16 - rescale.bits_stored
    words = np.arange(2**16, dtype=np.uint16) << spare_bits
    stored = (words.view(np.int16) if rescale.signed else words) >> spare_bits
    hu = np.rint(stored * rescale.slope + rescale.intercept).clip(LOWEST_HU, 2**15 - 1)
    if rescale.padding:
        # Whole words are compared: -2000 cut to 12 unsigned bits would turn dense bone into air.
        whole = np.arange(2**16, dtype=np.uint16).view(np.int16 if rescale.signed else np.uint16)
        low, high = np.sort(whole[list(rescale.padding)])
        hu[((low <= whole) & (whole <= high)) | ((low <= stored) & (stored <= high))] = AIR_HU
    return np.asarray(hu, dtype=np.int16)
