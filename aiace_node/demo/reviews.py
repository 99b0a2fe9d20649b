"""Simulated corrections of the demo's contours, measured and reported by the real QA."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom.uid import generate_uid

from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.dicom.series import CtSeries, Slice, build_series
from aiace_node.geometry.image import Floats
from aiace_node.geometry.structure import Polygon, Structure
from aiace_node.qa.importing import Archive, import_pair
from aiace_node.qa.origins import Automatic
from aiace_node.qa.pairing import follow_up
from aiace_node.qa.report.content import Filters
from aiace_node.qa.report.page import render_page
from aiace_node.qa.report.stored import load_report
from aiace_node.settings import Qa
from aiace_node.store.database import Store

CASES = 12
_MODEL = "simulated corrections"
_NOTE = (
    f"Simulated: a program distorted one scan's contours {CASES} times. It enlarged the top of the "
    "parotids every time, changed the brainstem at random, and now and then moved other organs "
    "by a millimetre. No clinician made these edits."
)


def write_simulated_report(
    store: Store, settings: Qa, series: CtSeries, structures: Sequence[Structure], page: Path
) -> None:
    """The cases stay in `store`, so that the editor's QA page shows them too."""
    random = np.random.default_rng(0)
    organs = [s for s in structures if s.contours and s.roi_type != "EXTERNAL"]
    with TemporaryDirectory(dir=page.parent) as folder:
        automatic, adjusted = Path(folder, "automatic.dcm"), Path(folder, "adjusted.dcm")
        for number in range(CASES):
            case, archive = _as_new_series(series), Archive()
            uid = case.header.series_uid
            archive.slices[uid] = dict(zip(case.sop_instance_uids, case.slices, strict=True))
            archive.automatic[uid] = [Automatic(automatic, _MODEL)]
            for path, drawn in ((automatic, organs), (adjusted, _corrected(organs, random))):
                data = write_structure_set(
                    case,
                    drawn,
                    model_name=_MODEL,
                    model_version="",
                    operator=f"Simulated {'AB'[number % 2]}" if path is adjusted else "",
                    created=datetime.now(UTC) - timedelta(days=CASES - number),
                )
                path.write_bytes(data)
            import_pair(store, settings, archive, adjusted)
    follow_up(store, settings)
    page.write_text(render_page(load_report(store, settings, Filters()), _NOTE), encoding="utf-8")


def _as_new_series(series: CtSeries) -> CtSeries:
    """QA counts a series once, however often it comes back."""
    uid = generate_uid(None)
    return build_series(Slice(path, replace(h, series_uid=uid)) for path, h in series.slices)


def _corrected(organs: Sequence[Structure], random: np.random.Generator) -> list[Structure]:
    corrected = []
    for organ in organs:
        levels_mm = sorted(organ.contours)
        height = np.linspace(0, 1, len(levels_mm))
        outwards_mm: Floats
        if organ.name.startswith("Parotid"):
            outwards_mm = np.interp(height, (0.5, 0.75), (0, random.normal(3.2, 0.5)))
        elif organ.name == "Brainstem":
            outwards_mm = np.interp(height, (0.2, 0.6), (random.normal(0, 2.5), 0))
        else:
            outwards_mm = np.full(len(height), random.choice([0, 0, 0, 1.0]))
        contours = {
            z_mm: [_pushed(polygon, by_mm) for polygon in organ.contours[z_mm]]
            for z_mm, by_mm in zip(levels_mm, outwards_mm, strict=True)
        }
        corrected.append(replace(organ, contours=contours))
    return corrected


def _pushed(polygon: Polygon, outwards_mm: float) -> Polygon:
    spokes = polygon - polygon.mean(axis=0)
    radii_mm = np.linalg.norm(spokes, axis=1, keepdims=True).clip(0.1)
    return np.asarray(polygon + spokes * np.maximum(outwards_mm / radii_mm, -0.7))
