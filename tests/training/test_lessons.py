import numpy as np
import pytest
import torch

from aiace_node.models.manifest import Label, Relation, SegmentationManifest
from aiace_node.training.mirroring import mirror_order
from aiace_node.training.patches import draw_patch, prepare
from aiace_node.training.records import nifti_records
from aiace_node.training.run import Run, train_segmenter
from aiace_node.training.segmentation import partial_label_loss, plan_segmentation
from tests.training.cases import write_cases


def manifest(*names, relations=()):
    labels = tuple(Label(name=name, volume_cc=(1, 2)) for name in names)
    design = {"widths": (1, 1), "windows_hu": ((0, 1),), "spacing_mm": (3, 3, 3)}
    return SegmentationManifest(version="1", labels=labels, relations=relations, **design)


@pytest.mark.parametrize(
    "pair", [("Eye_L", "Eye_R"), ("Lt Eye", "RT EYE"), ("LeftEye", "RightEye"), ("LEye", "REye")]
)
def test_a_mirror_swaps_twins(pair):
    assert mirror_order(manifest(pair[0], "Larynx", pair[1])) == [2, 1, 0]


def test_organs_without_a_twin_are_never_mirrored():
    assert mirror_order(manifest("Eye_L", "Larynx")) is None
    assert mirror_order(manifest("Eye_L", "Eye_R", "Rt Eye")) is None
    beside = (Relation(first="Liver", second="Spleen", axis="x"),)
    assert mirror_order(manifest("Liver", "Spleen", relations=beside)) is None


def test_in_every_patch_the_left_label_is_on_the_left_and_on_its_organ(tmp_path):
    case = nifti_records(write_cases(tmp_path, 1))[0].read()
    spacing_mm = np.full(3, 3.0)
    volume = prepare(case, ["Rod", "Fat", "Missing"], spacing_mm)
    bright_sides = set()
    for seed in range(8):
        rng = np.random.default_rng(seed)
        hu, masks, contoured, scanned = draw_patch([volume], [1, 0, 2], spacing_mm, rng)
        left, right = (masks[:2] > 0.5) & scanned
        if not left.any():
            continue  # The scan was cut short of the organs.
        assert contoured.tolist() == [True, True, False]
        assert left.nonzero()[:, 2].float().mean() > right.nonzero()[:, 2].float().mean()
        dark, bright = sorted([hu[left].median(), hu[right].median()])
        assert dark < -50 and bright > 400
        bright_sides.add(bool(hu[left].median() == bright))
    assert bright_sides == {True, False}


def test_nothing_is_learnt_where_nobody_contoured():
    logits = torch.randn(2, 2, 4, 4, 4, requires_grad=True)
    known = torch.ones_like(logits)
    known[0, 1] = 0
    partial_label_loss(logits, (logits > 0).float(), known).backward()
    assert torch.equal(logits.grad != 0, known.bool())


def test_a_model_trains_on_only_with_all_its_patients_and_organs(tmp_path):
    both = nifti_records(write_cases(tmp_path / "both", 2))
    base = train_segmenter(Run(tmp_path / "base", "1", 1, lambda *_: None), both, [], 0)
    rods = nifti_records(write_cases(tmp_path / "rods", 2, ["Rod"]))
    tunes = [plan_segmentation(some, [], base, "2").is_tuning for some in (both, both[:1], rods)]
    assert tunes == [False, True, True]
