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
    from aiace_node.models.lineup import Lineup
    from aiace_node.models.segmenter import Segmenter
    from aiace_node.routing.template import Template


def segment(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A folder with one DICOM CT series, or with NIfTI cases."
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(metavar="PATH", help="The RTSTRUCT file, or the folder for NIfTI masks."),
    ],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model, such as head-neck.")
    ] = None,
    rule: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Instead of --model: a rule's models and structures."),
    ] = None,
    config: OptionalConfig = None,
    series: Annotated[
        str | None, typer.Option(metavar="UID", help="The series, where the folder has several.")
    ] = None,
    allow_uneven_spacing: Annotated[
        bool, typer.Option("--allow-uneven-spacing", help="The gaps between slices are intended.")
    ] = False,
) -> None:
    """Contour a CT: DICOM to an RTSTRUCT, or NIfTI cases to masks."""
    from aiace_node.models.lineup import Lineup
    from aiace_node.routing.rules import Rule
    from aiace_node.routing.template import template_mistakes
    from aiace_node.toml_file import load_toml
    from aiace_node.training.cases import find_cases

    chosen = load_toml(rule, Rule, name=rule.stem) if rule else None
    if bool(model) == bool(chosen):
        raise InputError("give either --model NAME or --rule FILE")
    names, template = (chosen.models, chosen.structures) if chosen else ([str(model)], {})
    lineup = Lineup([find_model(name, config) for name in names])
    for editor in (one for one in lineup.models if one.kind != "segmentation"):
        raise InputError(f"{editor.name} is not a segmentation model; see `aiace-node models list`")
    cases = find_cases(source)
    # A NIfTI file's name may be as long as the model likes.
    if (rule or not cases) and (
        mistake := next(template_mistakes(template, lineup.structure_names), None)
    ):
        raise InputError(f"{rule}: {mistake}" if rule else f"{mistake}; use --rule FILE")
    if cases:
        _segment_cases(cases, source, lineup, template, out)
    else:
        _segment_dicom(source, series, allow_uneven_spacing, lineup, template, out)


def _segment_dicom(
    folder: Path,
    uid: str | None,
    allow_uneven_spacing: bool,
    lineup: "Lineup",
    template: "Template",
    out: Path,
) -> None:
    from aiace_node.dicom.folder import read_folder
    from aiace_node.dicom.pixels import load_image
    from aiace_node.dicom.rtstruct_write import write_structure_set

    series = read_folder(folder, allow_uneven_spacing, uid)
    out = out / "rtstruct.dcm" if out.is_dir() else out
    if out.exists() and any(out.samefile(path) for path, _ in series.slices):
        raise InputError(f"{out} is one of the CT's images; choose another --out")
    structures = _contour(_load(lineup), template, load_image(series), folder)
    data = write_structure_set(
        series, structures, model_name=lineup.name, model_version=lineup.version
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(data)
    print(out)


def _segment_cases(
    cases: list[Path], root: Path, lineup: "Lineup", template: "Template", out: Path
) -> None:
    from aiace_node.geometry.image import Image
    from aiace_node.geometry.raster import rasterise
    from aiace_node.training.cases import CT, nifti_files, read_nifti, write_mask

    targets = [out / case.relative_to(root) for case in cases]
    if clash := next((target for target in targets if CT in nifti_files(target)), None):
        raise InputError(f"{clash} is a case, whose masks would be replaced; choose another --out")
    segmenters = _load(lineup)
    failed = 0
    for case, target in zip(cases, targets, strict=True):
        try:
            ct_path = nifti_files(case)[CT]
            ct = read_nifti(ct_path)
            structures = _contour(segmenters, template, ct, case)
        except InputError as error:
            print(error, file=sys.stderr)
            failed += 1
            continue
        target.mkdir(parents=True, exist_ok=True)
        for structure in structures:
            mask = Image(rasterise(structure.contours, ct.grid), ct.grid)
            write_mask(mask, ct_path, target / f"{structure.name.replace('/', '_')}.nii.gz")
        print(target)
    if failed:
        raise InputError(f"{failed} of {len(cases)} cases were not contoured")


def _load(lineup: "Lineup") -> "list[Segmenter]":
    """Apart, so that bad input is refused before the seconds that importing torch takes."""
    from aiace_node.models.segmenter import Segmenter

    return [Segmenter(model) for model in lineup.models]


def _contour(
    segmenters: "list[Segmenter]", template: "Template", ct: "Image", source: Path
) -> "list[Structure]":
    from aiace_node.routing.drawing import draw

    result = draw(ct, segmenters, template)
    if result.holds:
        raise InputError(f"{source}: " + " ".join(result.holds))
    for warning in result.warnings:
        print(f"{source}: warning: {warning}", file=sys.stderr)
    return result.structures
