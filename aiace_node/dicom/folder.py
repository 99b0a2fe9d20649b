"""The CT series in a folder of files."""

from collections import defaultdict
from pathlib import Path

from pydicom.uid import EnhancedCTImageStorage, LegacyConvertedEnhancedCTImageStorage

from aiace_node.dicom.elements import DicomError, NotDicomError
from aiace_node.dicom.header import read_header
from aiace_node.dicom.pixels import same_content
from aiace_node.dicom.series import CtSeries, SeriesError, Slice, build_series, check_series
from aiace_node.errors import InputError

_MULTI_FRAME = (EnhancedCTImageStorage, LegacyConvertedEnhancedCTImageStorage)


def scan_folder(folder: Path) -> dict[str, list[Slice]]:
    """The CT slices at any depth below `folder`, by series UID. Other files are passed over.

    A damaged DICOM file is an error: it may be the series' first or last slice, whose loss
    nothing else would show.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found: dict[str, list[Slice]] = defaultdict(list)
    first_with_uid: dict[str, Slice] = {}
    multi_frame = False
    for path in sorted(folder.rglob("*")):
        if not path.is_file() or path.name.upper() == "DICOMDIR" or path.name.startswith("."):
            continue
        if path.stat().st_size == 0 and path.suffix.lower() != ".dcm":
            continue
        try:
            header = read_header(path, digest=False)
        except NotDicomError:
            continue
        except (DicomError, OSError) as error:
            raise DicomError(f"{path}: {error}") from None
        multi_frame |= header.sop_class_uid in _MULTI_FRAME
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
