"""`aiace-node evaluate`."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aiace_node.cli.data import gather
from aiace_node.cli.options import AsJson, OptionalConfig, find_model
from aiace_node.cli.tables import print_table
from aiace_node.errors import InputError

if TYPE_CHECKING:
    from aiace_node.geometry.structure import Contours
    from aiace_node.training.cases import Case
    from aiace_node.training.editor_scores import Task
    from aiace_node.training.records import Record


def evaluate(
    data: Annotated[
        Path,
        typer.Argument(exists=True, file_okay=False, help="Cases, or one DICOM CT with --truth."),
    ],
    model: Annotated[str, typer.Option(metavar="NAME", help="A model's name or folder.")],
    truth: Annotated[
        Path | None, typer.Option(exists=True, help="The CT's RTSTRUCT, or a folder of masks.")
    ] = None,
    starts: Annotated[
        str,
        typer.Option(
            help="For an editor, the contours to correct: a model's name, or a path like --truth. "
            "By default the true ones, distorted."
        ),
    ] = "",
    config: OptionalConfig = None,
    as_json: AsJson = False,
) -> None:
    """Score a segmentation model or a click editor on contours that it did not train on."""
    stored = find_model(model, config)
    records = _records(data, truth)
    if stored.kind == "editor":
        from aiace_node.editing.editor import Editor
        from aiace_node.training.editor_scores import score_editor

        scores = score_editor(Editor(stored), _tasks(records, _starts(starts, data, truth, config)))
    else:
        from aiace_node.training.segmenter_scores import score_segmenter

        scores = score_segmenter(stored, records)
    if as_json:
        print(json.dumps(scores, indent=1))
    elif stored.kind == "editor":
        _print_editor(scores)
    else:
        _print_segmenter(scores)


def _records(data: Path, truth: Path | None) -> "list[Record]":
    from aiace_node.dicom.folder import read_folder
    from aiace_node.training.dicom_records import series_record

    return [series_record(read_folder(data), truth, data.name)] if truth else gather([data])


def _tasks(
    records: "list[Record]", starts: "Callable[[Case], Mapping[str, Contours]]"
) -> "Iterator[Task]":
    from aiace_node.training.editor_scores import Task

    for case in (record.read() for record in records):
        for organ, start in starts(case).items():
            if organ in case.masks:
                yield Task(organ, case.ct, case.masks[organ], start)


def _starts(
    starts: str, data: Path, truth: Path | None, config: Path | None
) -> "Callable[[Case], Mapping[str, Contours]]":
    from aiace_node.geometry.trace import trace
    from aiace_node.models.segmenter import Segmenter
    from aiace_node.models.store import MANIFEST
    from aiace_node.training.editor_scores import distorted

    path = Path(starts)
    if not starts:
        return lambda case: {n: distorted(m, f"{case.name} {n}") for n, m in case.masks.items()}
    if not path.exists() or (path / MANIFEST).exists():
        segmenter = Segmenter(find_model(starts, config))
        return lambda case: {s.name: s.contours for s in segmenter.segment(case.ct).structures}
    if truth is None:
        raise InputError("--starts takes a path only for one DICOM CT, together with --truth")
    masks = _records(data, path)[0].read().masks
    return lambda _: {name: trace(mask) for name, mask in masks.items()}


def _print_segmenter(scores: dict[str, Any]) -> None:
    rows = [
        (name, o["cases"], o["missed"], f"{o['dice']:.3f}", _millimetres(o["median_hd95_mm"]))
        for name, o in scores["organs"].items()
    ]
    print_table(("Organ", "Cases", "Missed", "Dice", "Median HD95, mm"), rows)
    print(f"\nMean Dice over organs: {scores['mean_dice']:.3f}")
    for case, reason in scores["held"].items():
        print(f"The node would hold {case}: {reason}")


def _print_editor(scores: dict[str, Any]) -> None:
    for method, organs in scores["methods"].items():
        rows = [
            (
                name,
                o["slices"],
                " ".join(f"{dice:.3f}" for dice in o["dice"]),
                " ".join(f"{_millimetres(mm):>4}" for mm in o["hd95_mm"]),
                f"{o['clicks']:.2f}",
                f"{o['failed']:.1%}",
            )
            for name, o in organs.items()
        ]
        print(f"{method.capitalize()} clicks")
        print_table(("Organ", "Slices", "Dice, 0-3 clicks", "HD95, mm", "Clicks", "Failed"), rows)
        print()
    for hand, p in scores["p_values"].items():
        print(
            f"Boundary against inside/outside, {hand} (Wilcoxon): p = {p['dice']:.2g} for Dice, "
            f"{p['hd95_mm']:.2g} for HD95, {p['clicks']:.2g} for clicks"
        )


def _millimetres(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
