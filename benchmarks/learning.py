"""The loop: corrections go through the node, one command learns from them, and they shrink.

The simulated department takes the bundled model's contours and draws both parotids 3 mm further
cranially. Twenty openkbp/train patients are corrected so; the validation patients are unseen.
"""

import subprocess
import sys
import time
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom

from aiace_node.dicom.rtstruct_read import read_structure_set, snap
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.geometry.margin import Margin, add_margin
from aiace_node.models.segmenter import Segmenter
from aiace_node.models.store import ModelStore, read_model
from aiace_node.qa.adjustment import measure
from aiace_node.qa.archive import load_cases
from aiace_node.qa.regions import CRANIAL, regions_of
from aiace_node.store.ct import load_ct
from aiace_node.training.records import nifti_records
from benchmarks.harness import data_folder, print_table
from tests.node import PlanningSystem, RunningNode
from tests.synthetic import make_series, to_bytes

CASES = 20
PAROTIDS = ("Parotid_L", "Parotid_R")
RULE = 'model = "head-neck"\nsend_to = ["tps"]\n[match]\nModality = "CT"'


def house_style(structure, grid):
    if structure.name not in PAROTIDS:
        return structure
    return replace(structure, contours=add_margin(structure.contours, Margin(superior=3), grid))


def whole_parotids(folder):
    """The CTs that leave room above the parotids."""
    for record in nifti_records(data_folder() / "openkbp" / folder):
        case = record.read(PAROTIDS)
        if len(case.masks) == 2 and not any(m.voxels[-5:].any() for m in case.masks.values()):
            yield case


def correct(node, tps, case):
    grid = case.ct.grid
    place = {"z_mm": grid.z_mm, "origin_mm": grid.origin_mm, "spacing_mm": grid.spacing_mm}
    node.send(images := make_series(case.ct.voxels, PatientID=case.name, **place))
    uid = images[0].SeriesInstanceUID
    automatic = read_structure_set(to_bytes(tps.wait_for_structure_set(uid)))
    series, _ = load_ct(node.store, uid)
    adjusted = [house_style(snap(s, series.grid)[0], series.grid) for s in automatic.structures]
    written = write_structure_set(series, adjusted, model_name="TPS", model_version="1")
    returned = pydicom.dcmread(BytesIO(written))
    returned.ApprovalStatus = "APPROVED"
    node.send([returned], calling="TPS")


def cranial_adjustment_mm(drawn, wanted, grid):
    """Over the top quarter of the wanted surface: the mean adjustment, and its mean size."""
    adjustment = measure(drawn.contours, wanted.contours, grid, 0.6, 2)
    top = regions_of(adjustment.surface, wanted.name) == CRANIAL
    mm, area_mm2 = adjustment.signed.mm[top], adjustment.signed.area_mm2[top]
    return np.average(mm, weights=area_mm2), np.average(abs(mm), weights=area_mm2)


def command(node, *arguments):
    program = [sys.executable, "-m", "aiace_node", *arguments, "--config", node.config]
    subprocess.run(program, check=True)


def main():
    with (
        TemporaryDirectory() as folder,
        PlanningSystem() as tps,
        RunningNode(Path(folder), tps, rules={"all": RULE}) as node,
    ):
        for _, case in zip(range(CASES), whole_parotids("train"), strict=False):
            correct(node, tps, case)
        node.wait_until(lambda: len(load_cases(node.store)) == CASES)
        candidate, started = Path(folder, "candidate"), time.monotonic()
        command(node, "train", "--pairs", "--from", "head-neck", "--out", candidate)
        print(f"Tuning took {time.monotonic() - started:.0f} s.\n")
        segmenters = Segmenter(ModelStore().get("head-neck")), Segmenter(read_model(candidate))

    adjustments = []
    for case in whole_parotids("validation"):
        old, new = ({s.name: s for s in each.segment(case.ct).structures} for each in segmenters)
        for name in PAROTIDS:
            grid, wanted = case.ct.grid, house_style(old[name], case.ct.grid)
            adjustments.append([cranial_adjustment_mm(s[name], wanted, grid) for s in (old, new)])
    before, after = np.mean(adjustments, axis=0).tolist()
    print_table(
        (f"Cranial parotid, {len(adjustments)} unseen", "Mean adjustment mm", "Mean size mm"),
        [("Bundled model", *before), ("After tuning", *after)],
    )


if __name__ == "__main__":
    main()
