"""`aiace-node segment`: contour a DICOM folder or NIfTI cases, without a running node."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aiace_node.cli.options import OptionalConfig, find_model
from aiace_node.errors import InputError

if TYPE_CHECKING:
    from aiace_node.geometry.image import Image
    from aiace_node.geometry.structure import Structure
    from aiace_node.models.segmenter import Segmenter
    from aiace_node.models.store import StoredModel


def segment(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A folder with one DICOM CT series, or with NIfTI cases."
        ),
    ],
    model: Annotated[str, typer.Option(metavar="NAME", help="The model, such as head-neck.")],
    out: Annotated[
        Path,
        typer.Option(metavar="PATH", help="The RTSTRUCT file, or the folder for NIfTI masks."),
    ],
    config: OptionalConfig = None,
    series: Annotated[
        str | None, typer.Option(metavar="UID", help="The series, where the folder has several.")
    ] = None,
    allow_uneven_spacing: Annotated[
        bool, typer.Option("--allow-uneven-spacing", help="The gaps between slices are intended.")
    ] = False,
) -> None:
    """Contour a CT: DICOM to an RTSTRUCT, or NIfTI cases to masks."""
    from aiace_node.training.cases import find_cases

    stored = find_model(model, config)
    if stored.kind != "segmentation":
        raise InputError(f"{model} is not a segmentation model; see `aiace-node models`")
    try:
        if cases := find_cases(source):
            _segment_cases(cases, source, stored, out)
        else:
            _segment_dicom(source, series, allow_uneven_spacing, stored, out)
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror or error}") from None


def _segment_dicom(
    folder: Path, uid: str | None, allow_uneven_spacing: bool, model: "StoredModel", out: Path
) -> None:
    from aiace_node.dicom.folder import read_folder
    from aiace_node.dicom.pixels import load_image
    from aiace_node.dicom.rtstruct_write import write_structure_set

    series = read_folder(folder, allow_uneven_spacing, uid)
    out = out / "rtstruct.dcm" if out.is_dir() else out
    if out.exists() and any(out.samefile(path) for path, _ in series.slices):
        raise InputError(f"{out} is one of the CT's images; choose another --out")
    structures = _contour(_load(model), load_image(series), folder)
    data = write_structure_set(
        series, structures, model_name=model.name, model_version=model.version
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(data)
    print(out)


def _segment_cases(cases: list[Path], root: Path, model: "StoredModel", out: Path) -> None:
    from aiace_node.geometry.image import Image
    from aiace_node.geometry.raster import rasterise
    from aiace_node.training.cases import CT, nifti_files, read_nifti, write_mask

    targets = [out / case.relative_to(root) for case in cases]
    if clash := next((target for target in targets if CT in nifti_files(target)), None):
        raise InputError(f"{clash} is a case, whose masks would be replaced; choose another --out")
    segmenter = _load(model)
    failed = 0
    for case, target in zip(cases, targets, strict=True):
        try:
            ct_path = nifti_files(case)[CT]
            ct = read_nifti(ct_path)
            structures = _contour(segmenter, ct, case)
        except InputError as error:
            print(error, file=sys.stderr)
            failed += 1
            continue
        target.mkdir(parents=True, exist_ok=True)
        for structure in structures:
            mask = Image(rasterise(structure.contours, ct.grid), ct.grid)
            write_mask(mask, ct_path, target / f"{structure.name}.nii.gz")
        print(target)
    if failed:
        raise InputError(f"{failed} of {len(cases)} cases were not contoured")


def _load(model: "StoredModel") -> "Segmenter":
    """Apart, so that bad input is refused before the seconds that importing torch takes."""
    from aiace_node.models.segmenter import Segmenter

    return Segmenter(model)


def _contour(segmenter: "Segmenter", ct: "Image", source: Path) -> "list[Structure]":
    from aiace_node.routing.template import apply_template

    result = segmenter.segment(ct)
    if result.holds:
        raise InputError(f"{source}: " + " ".join(result.holds))
    for warning in result.warnings:
        print(f"{source}: warning: {warning}", file=sys.stderr)
    return apply_template({}, result.structures, ct.grid)
