"""The DICOM files in a folder, and the CT series that they make."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from aiace_node.dicom.elements import DicomError, NotDicomError
from aiace_node.dicom.header import MULTI_FRAME_CT, ImageHeader, read_header
from aiace_node.dicom.pixels import same_content
from aiace_node.dicom.series import CtSeries, SeriesError, Slice, build_series, check_series
from aiace_node.errors import InputError


def _refuse(path: Path, error: Exception) -> None:
    raise DicomError(f"{path}: {error}") from None


def read_headers(
    folder: Path, on_damage: Callable[[Path, Exception], None] = _refuse
) -> Iterator[tuple[Path, ImageHeader]]:
    """The DICOM files at any depth below `folder`. Files of other kinds are passed over.

    By default a damaged one is an error: it may be a series' first or last slice, whose loss
    nothing else would show.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    for path in sorted(folder.rglob("[!.]*")):
        if not path.is_file() or path.name.upper() == "DICOMDIR":
            continue
        if path.stat().st_size == 0 and path.suffix.lower() != ".dcm":
            continue
        try:
            yield path, read_header(path)
        except NotDicomError:
            continue
        except (DicomError, OSError) as error:
            on_damage(path, error)


def scan_folder(folder: Path) -> dict[str, list[Slice]]:
    """The CT slices below `folder`, by series UID. A copy of an image counts once."""
    found: dict[str, list[Slice]] = defaultdict(list)
    first_with_uid: dict[str, Slice] = {}
    multi_frame = False
    for path, header in read_headers(folder):
        multi_frame |= header.sop_class_uid in MULTI_FRAME_CT
        if header.is_slice:
            file = Slice(path, header)
            first = first_with_uid.setdefault(header.sop_instance_uid, file)
            if first is file or not same_content(first.header, first.path, header, path):
                found[header.series_uid].append(file)
    if multi_frame and not found:
        raise InputError(f"{folder} holds multi-frame CT; export it with one file for each slice")
    return dict(found)


def read_folder(
    folder: Path, allow_uneven_spacing: bool = False, series_uid: str | None = None
) -> CtSeries:
    """The folder's one CT series, or the one named. Raises `SeriesError` if it would be held."""
    found = scan_folder(folder)
    if series_uid is None and len(found) > 1:
        listing = "; ".join(f"{uid} ({len(files)} images)" for uid, files in found.items())
        raise InputError(f"{folder} holds {len(found)} CT series, and one is needed: {listing}")
    if series_uid is not None and series_uid not in found:
        raise InputError(f"{folder} does not hold the CT series {series_uid}")
    files = found[series_uid] if series_uid else next(iter(found.values()), [])
    if problems := check_series((file.header for file in files), allow_uneven_spacing):
        raise SeriesError(problems, str(folder))
    return build_series(files)
