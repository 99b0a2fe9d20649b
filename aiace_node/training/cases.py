"""NIfTI cases: a folder with `ct.nii.gz` and one `<structure>.nii.gz` mask per structure."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from nibabel import orientations
from nibabel.filebasedimages import ImageFileError

from aiace_node.errors import InputError
from aiace_node.geometry.image import AIR_HU, Floats, Grid, Image

CT = "ct"
_SUFFIXES = (".nii.gz", ".nii")
_LPS = orientations.axcodes2ornt("LPS")


@dataclass(frozen=True)
class Case:
    name: str
    ct: Image
    masks: dict[str, Image]
    """On the CT's grid. A missing mask means "not contoured", not "not there"."""


def nifti_files(folder: Path) -> dict[str, Path]:
    """The folder's NIfTI files by name, leaving out hidden ones such as macOS adds."""
    paths = (path for suffix in _SUFFIXES for path in sorted(folder.glob(f"[!.]*{suffix}")))
    return {path.name.removesuffix(".gz").removesuffix(".nii"): path for path in paths}


def find_cases(folder: Path) -> list[Path]:
    """The case folders at or below `folder`."""
    return sorted({path.parent for suffix in _SUFFIXES for path in folder.rglob(CT + suffix)})


def read_mask(path: Path, grid: Grid | None = None) -> Image:
    """A mask, which must lie on `grid` where one is given."""
    image = read_nifti(path)
    if grid and not (
        image.grid.shape == grid.shape
        and all(map(_same_positions, image.grid.axes_mm, grid.axes_mm))
    ):
        raise InputError(f"{path}: it is not on the CT's grid; resample it to the CT")
    return Image(image.voxels > 0, grid or image.grid)


def read_nifti(path: Path) -> Image:
    """Any axis order and direction; values rounded to int16."""
    with _opened(path) as file:
        turned = file.as_reoriented(_turn(orientations.io_orientation(file.affine), _LPS))
        values = np.asarray(turned.dataobj).reshape(turned.shape[:3]).T
    to_lps = turned.affine[:3] * np.array([[-1], [-1], [1]])
    spacing, origin = np.diag(to_lps), to_lps[:, 3]
    if (np.abs(to_lps[:, :3] - np.diag(spacing)) @ turned.shape[:3]).max() > 0.5:
        raise InputError(f"{path}: its axes are tilted or sheared; resample it to axial slices")
    if values.dtype != np.int16:
        values = np.nan_to_num(values.astype(np.float32), nan=AIR_HU).round().clip(-32768, 32767)
    slices, rows, columns = values.shape
    grid = Grid(
        origin_mm=(float(origin[0]), float(origin[1])),
        spacing_mm=(float(spacing[0]), float(spacing[1])),
        rows=rows,
        columns=columns,
        z_mm=origin[2] + spacing[2] * np.arange(slices),
    )
    return Image(np.array(values, dtype=np.int16, order="C"), grid)


def write_mask(mask: Image, like: Path, path: Path) -> None:
    """Write `mask` with the axis order and affine of the file that its CT came from."""
    with _opened(like) as file:
        turn = _turn(_LPS, orientations.io_orientation(file.affine))
        voxels = orientations.apply_orientation(mask.voxels.T.astype(np.uint8), turn)
        nibabel.save(nibabel.Nifti1Image(voxels, file.affine, file.header, dtype=np.uint8), path)


def write_nifti(image: Image, path: Path) -> None:
    """For evenly spaced slices."""
    grid = image.grid
    step_mm = np.ptp(grid.z_mm) / max(len(grid.z_mm) - 1, 1)
    affine = np.diag([*grid.spacing_mm, step_mm, 1])
    affine[:3, 3] = (*grid.origin_mm, grid.z_mm[0])
    affine[:2] *= -1  # NIfTI's axes point to the right and the front.
    file = nibabel.Nifti1Image(image.voxels.T, affine)
    file.set_qform(affine, code="scanner")
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(file, path)


@contextmanager
def _opened(path: Path) -> Iterator[nibabel.Nifti1Image]:
    try:
        file = nibabel.load(path)
        if not isinstance(file, nibabel.Nifti1Image) or file.shape[3:] not in ((), (1,)):
            raise InputError(f"{path}: it is not one 3D NIfTI volume")
        if not (file.header["sform_code"] or file.header["qform_code"]):
            raise InputError(f"{path}: it has no orientation, so left and right are unknown")
        yield file
    except (OSError, EOFError, ValueError, zlib.error, ImageFileError) as error:
        raise InputError(f"{path}: {error}") from error


def _turn(start: Floats, end: Floats) -> Floats:
    return np.asarray(orientations.ornt_transform(start, end))


def _same_positions(a_mm: Floats, b_mm: Floats) -> bool:
    return bool(np.abs(a_mm - b_mm).max() < 0.05)
