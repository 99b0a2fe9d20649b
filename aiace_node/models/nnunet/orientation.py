"""Which way round an nnU-Net saw its training images.

Orientations are written as nibabel does: for each voxel axis of the file, fastest first, the side
of the patient that it runs towards. Ours is LPS.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import nibabel
from nibabel.filebasedimages import ImageFileError

from aiace_node.errors import InputError
from aiace_node.models.manifest import AXIS_OF
from aiace_node.models.nnunet.plans import NotReproducibleError

_TURNING_TO_RAS = "NibabelIOWithReorient", "SimpleITKIOWithReorient"
_KEEPING_AS_STORED = "SimpleITKIO", "NibabelIO"


def network_axes(
    reader: str, transpose: Sequence[int], stated: str | None, training_images: Path | None
) -> str:
    """The side that each of the network's array axes runs towards."""
    stated = stated and stated.upper()
    if stated is not None and sorted(AXIS_OF.get(letter, -1) for letter in stated) != [0, 1, 2]:
        raise InputError(f"--orientation {stated}: give one each of L or R, P or A, and S or I")
    if reader in _TURNING_TO_RAS:
        found, evidence = "RAS", f"its reader, {reader}, turns every image to"
    elif reader not in _KEEPING_AS_STORED:
        raise NotReproducibleError(f"image reader {reader} is not supported")
    elif training_images:
        found, evidence = _stored_orientation(training_images), "its training images are"
    elif stated:
        found = stated
    else:
        raise InputError(
            f"This model's reader, {reader}, takes voxels in the order in which they are stored, "
            "so its plans do not say which side is the patient's left. Show its training images "
            "with --training-images FOLDER, or state their orientation, as in --orientation LPS."
        )
    if stated and stated != found:
        raise InputError(f"--orientation {stated} is wrong for this model: {evidence} {found}")
    # Every reader hands nnU-Net the file's axes slowest first.
    return "".join(found[::-1][axis] for axis in transpose)


def _stored_orientation(folder: Path) -> str:
    files = defaultdict(list)
    for path in sorted(folder.rglob("[!.]*.nii*")):
        try:
            header = nibabel.Nifti1Image.from_filename(path).header
        except (OSError, EOFError, ValueError, ImageFileError) as error:
            raise InputError(f"{path}: {error}") from None
        affines = [a for a, code in (header.get_qform(True), header.get_sform(True)) if code]
        codes = {"".join(map(str, nibabel.aff2axcodes(affine))) for affine in affines}
        if len(codes) != 1:
            raise InputError(f"{path}: its header gives no orientation, or two that differ")
        files[codes.pop()].append(path.name)
    if not files:
        raise InputError(f"{folder} has no NIfTI images; for other formats, use --orientation")
    if len(files) > 1:
        mix = ", ".join(f"{len(names)} {code} ({names[0]})" for code, names in files.items())
        raise InputError(
            f"{folder}: the training images are stored in different orientations: {mix}. "
            "A model trained on them cannot tell left from right."
        )
    return next(iter(files))
