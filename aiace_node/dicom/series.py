"""Whether slices make a sound CT volume, and that volume's place in the patient."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from aiace_node.dicom.header import ImageHeader, Plane
from aiace_node.errors import InputError
from aiace_node.geometry.image import SAME_SLICE_MM, Floats, Grid

T = TypeVar("T", bound=np.generic)

MAX_SLICES = 5000
MAX_VOXELS = 2**31
ROUNDING_MM = 0.11
"""Scanners round positions, some to one decimal."""
AXIAL_RADIANS = 5e-4
"""Moves the far edge of a 500 mm image by a quarter of a millimetre."""

# The RescaleType values of spectral CT's maps. Other spellings abound, and all mean HU.
_OTHER_UNITS = {"MGML", "Z_EFF", "ED", "EDW", "PCT", "HU_MOD"}


@dataclass(frozen=True)
class Problem:
    code: str
    reason: str
    """Holds no patient's name or ID, so it may be logged."""
    releasable: bool = False
    """Whether contours would still be in the right place if someone chose to go on."""


class SeriesError(InputError):
    def __init__(self, problems: Sequence[Problem], where: str) -> None:
        super().__init__(f"{where}: " + " ".join(problem.reason for problem in problems))
        self.problems = tuple(problems)


class Slice(NamedTuple):
    path: Path
    header: ImageHeader


@dataclass(frozen=True, eq=False)
class CtSeries:
    grid: Grid
    slices: tuple[Slice, ...]
    """In the grid's order, feet to head."""

    @property
    def header(self) -> ImageHeader:
        """The lowest slice's: patient, study, series and frame of reference are those of all."""
        return self.slices[0].header

    @property
    def sop_instance_uids(self) -> list[str]:
        return [header.sop_instance_uid for _, header in self.slices]


class Turn(NamedTuple):
    """From stored order to the grid's: transpose first, then flip."""

    transpose: bool
    flip_rows: bool
    flip_columns: bool

    def view(self, stored: NDArray[T]) -> NDArray[T]:
        """The last two axes in the grid's order, without a copy."""
        turned = stored.swapaxes(-2, -1) if self.transpose else stored
        return turned[..., :: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]


def turn_of(plane: Plane) -> Turn:
    along_row, down_column = plane.orientation[:3], plane.orientation[3:]
    if abs(along_row[0]) >= abs(along_row[1]):
        return Turn(False, down_column[1] < 0, along_row[0] < 0)
    return Turn(True, along_row[1] < 0, down_column[0] < 0)


def check_series(
    headers: Iterable[ImageHeader], allow_uneven_spacing: bool = False
) -> list[Problem]:
    """Every reason to hold these images. Localizers and objects other than CT are left out."""
    slices = [header for header in headers if header.is_slice]
    if not slices:
        return [Problem("no_images", "There are no axial CT images.")]
    if len(slices) > MAX_SLICES:
        return [Problem("too_large", f"There are {len(slices)} images; the limit is {MAX_SLICES}.")]
    problems = list(_identity_problems(slices))
    if faulty := [header for header in slices if header.fault]:
        reason = (
            f"{len(faulty)} of {len(slices)} images cannot be used. In image "
            f"{faulty[0].sop_instance_uid}, {faulty[0].fault}."
        )
        return [*problems, Problem("bad_image", reason)]
    if units := _OTHER_UNITS & {header.rescale.unit for header in slices if header.rescale}:
        reason = f"The pixels are in {min(units)}, not Hounsfield units. Send the conventional CT."
        problems.append(Problem("not_hounsfield", reason, releasable=True))
    planes = [header.plane for header in slices if header.plane]
    if problem := _plane_problem(planes) or _stack_problem(planes, allow_uneven_spacing):
        problems.append(problem)
    return problems


def build_series(slices: Iterable[tuple[Path, ImageHeader]]) -> CtSeries:
    """The volume that these files make. Raises `SeriesError` for problems that no one can release.

    Releasable problems are for the caller to find with `check_series`.
    """
    files = [Slice(*pair) for pair in slices]
    if fatal := [p for p in check_series(file.header for file in files) if not p.releasable]:
        raise SeriesError(fatal, f"series {files[0].header.series_uid}" if files else "series")
    placed = [(file.header.plane, file) for file in files if file.header.plane]
    placed.sort(key=lambda pair: pair[0].position_mm[2])
    z_mm = np.array([plane.position_mm[2] for plane, _ in placed])
    return CtSeries(_grid(placed[0][0], z_mm), tuple(file for _, file in placed))


def loose_ends(headers: Iterable[ImageHeader]) -> set[str]:
    """The UIDs of the lowest and highest slices, and of those beside a gap."""
    placed = sorted((h.plane.position_mm[2], h.sop_instance_uid) for h in headers if h.plane)
    steps_mm = np.diff([-np.inf, *(z_mm for z_mm, _ in placed), np.inf])
    return {
        uid
        for (_, uid), below, above in zip(placed, steps_mm, steps_mm[1:], strict=False)
        if max(below, above) >= 1.5 * min(below, above)
    }


def _grid(plane: Plane, z_mm: Floats) -> Grid:
    turn = turn_of(plane)
    (rows, columns), (dy, dx) = (plane.rows, plane.columns), plane.pixel_spacing_mm
    if turn.transpose:
        rows, columns, dy, dx = columns, rows, dx, dy
    x, y, _ = plane.position_mm
    origin_mm = x - turn.flip_columns * (columns - 1) * dx, y - turn.flip_rows * (rows - 1) * dy
    return Grid(origin_mm, (dx, dy), rows, columns, z_mm)


def _identity_problems(slices: Sequence[ImageHeader]) -> Iterator[Problem]:
    if (count := len({header.patient for header in slices})) > 1:
        yield Problem(
            "mixed_patients",
            f"The images carry {count} different patient identities (ID, name or birth date). "
            "Discard the series and send it again.",
        )
    if len({(header.study_uid, header.series_uid) for header in slices}) > 1:
        yield Problem("mixed_series", "The images belong to more than one study or series.")
    if len({header.frame_of_reference_uid for header in slices}) > 1:
        yield Problem(
            "mixed_frames",
            "The images are in more than one frame of reference, so their positions cannot be "
            "compared. Send each scan as a series of its own.",
        )
    if len({header.sop_instance_uid for header in slices}) < len(slices):
        yield Problem(
            "conflicting_uids",
            "Different images share one SOPInstanceUID. Discard the series and send it again.",
        )


def _plane_problem(planes: Sequence[Plane]) -> Problem | None:
    first = planes[0]
    spacings = np.array([plane.pixel_spacing_mm for plane in planes])
    drift_mm = np.ptp(spacings, axis=0).max() * max(first.rows, first.columns)
    if len({(plane.rows, plane.columns) for plane in planes}) > 1 or drift_mm > ROUNDING_MM:
        return Problem(
            "mixed_sizes",
            "The images differ in matrix size or pixel spacing, so they make no one volume. "
            "Reconstruct the scan with one field of view.",
        )
    if len(planes) * first.rows * first.columns > MAX_VOXELS:
        return Problem("too_large", f"The series is over the limit of {MAX_VOXELS:,} voxels.")
    orientations = np.array([plane.orientation for plane in planes])
    if np.ptp(orientations, axis=0).max() > AXIAL_RADIANS:
        return Problem(
            "mixed_orientations",
            "The images are not all in one orientation, so they make no one volume. Send the "
            "axial images alone.",
        )
    axes = orientations[0].reshape(2, 3)
    if not np.allclose(axes @ axes.T, np.eye(2), atol=0.02):
        return Problem("bad_image", "ImageOrientationPatient is not two perpendicular axes.")
    if (tilt := np.arcsin(min(np.hypot(*axes[:, 2]), 1))) > AXIAL_RADIANS:
        return Problem(
            "tilted",
            f"The slices are {np.degrees(tilt):.2f} degrees from axial (gantry tilt, or a "
            "reformatted series), so axial contours would not lie on them. Send an axial "
            "reconstruction without tilt.",
        )
    if (rotation := np.arcsin(np.abs(axes[:, :2]).min(axis=1).max())) > AXIAL_RADIANS:
        return Problem(
            "rotated",
            f"The images are rotated by {np.degrees(rotation):.2f} degrees within the axial plane, "
            "so contours would be drawn askew. Send a reconstruction without rotation.",
        )
    return None


def _stack_problem(planes: Sequence[Plane], allow_uneven_spacing: bool) -> Problem | None:
    if len(planes) == 1:
        return Problem("single_slice", "There is only one slice.", releasable=True)
    positions = np.array(sorted((plane.position_mm for plane in planes), key=lambda p: p[2]))
    z_mm = positions[:, 2]
    steps = np.diff(z_mm)
    if len(doubled := z_mm[:-1][steps <= SAME_SLICE_MM]):
        return Problem(
            "duplicate_positions",
            f"More than one image lies at z = {doubled[0]:g} mm ({len(doubled)} too many in all), "
            "as when several phases or reconstructions share a series. Discard it and send one.",
        )
    if (shifts := np.ptp(positions[:, :2], axis=0)).max() > ROUNDING_MM:
        shift_mm = np.hypot(*shifts)
        return Problem(
            "sheared",
            f"The slices are shifted sideways by up to {shift_mm:.1f} mm against each other, a "
            f"shear of {np.degrees(np.arctan2(shift_mm, np.ptp(z_mm))):.1f} degrees (gantry tilt, "
            "or a moved reconstruction centre), so contours would be misplaced. Send a straight "
            "axial reconstruction.",
        )
    if not allow_uneven_spacing and np.ptp(steps) > ROUNDING_MM + 0.01 * steps.min():
        widest = int(steps.argmax())
        return Problem(
            "uneven_spacing",
            f"Slices look lost: there are {steps[widest]:.4g} mm between z = {z_mm[widest]:g} and "
            f"z = {z_mm[widest + 1]:g} mm, and {steps.min():.4g} mm elsewhere. Send the series "
            "again, or allow uneven spacing in the rule if it was scanned this way.",
            releasable=True,
        )
    return None
