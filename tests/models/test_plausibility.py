import numpy as np

from aiace_node.geometry.image import Grid, Image
from aiace_node.models.manifest import Label, Relation, SegmentationManifest
from aiace_node.models.plausibility import judge

GRID = Grid((0, 0), (5, 5), 30, 30, 4.0 * np.arange(30))  # 0.1 cc a voxel
MANIFEST = SegmentationManifest(
    version="1",
    widths=(1, 1),
    windows_hu=((0, 1),),
    spacing_mm=(3, 3, 3),
    labels=tuple(Label(name=name, volume_cc=(10, 20)) for name in ("Jaw", "Cord", "Stem")),
    relations=(
        Relation(first="Jaw", second="Cord", axis="y"),
        Relation(first="Cord", second="Stem", axis="z"),
    ),
)


def cube(z, y, side=5):
    field = np.full(GRID.shape, -1.0)
    field[z : z + side, y : y + side, 10 : 10 + side] = 1
    return Image(field, GRID)


def verdict(**changes):
    fields = {"Jaw": cube(10, 2), "Cord": cube(5, 18), "Stem": cube(15, 18)}
    return judge(fields | changes, GRID, MANIFEST)


def test_ordinary_anatomy_raises_no_doubt():
    assert (verdict().remarks, verdict().holds) == ({}, [])


def test_a_speck_is_not_the_organ():
    result = verdict(Jaw=cube(10, 2, side=2))
    assert result.remarks == {"Jaw": "Not found"}
    assert (list(result.found), result.holds) == (["Cord", "Stem"], [])


def test_odd_sizes_and_cut_off_organs_are_remarked_on():
    assert verdict(Jaw=cube(10, 2, side=3)).remarks == {"Jaw": "Too small? 2.7 cc"}
    assert verdict(Stem=cube(23, 18, side=7), Cord=cube(0, 18)).remarks == {
        "Cord": "Reaches the lowest slice",
        "Stem": "Too large? 34 cc; Reaches the highest slice",
    }


def test_too_few_organs_hold_the_job():
    (reason,) = verdict(Jaw=None, Stem=cube(15, 18, side=3)).holds
    assert "Only 1 of the model's 3 organs" in reason


def test_impossible_anatomy_holds_the_job():
    assert "Jaw lies behind Cord" in verdict(Jaw=cube(10, 24)).holds[0]
    assert "Cord lies above Stem" in verdict(Cord=cube(22, 18)).holds[0]


def test_a_model_that_learnt_the_sides_the_wrong_way_round_is_held():
    labels = tuple(Label(name=name, volume_cc=(10, 20)) for name in ("Eye_L", "Eye_R"))
    manifest = MANIFEST.model_copy(update={"labels": labels, "relations": ()})
    right = cube(10, 2)
    left = Image(np.roll(right.voxels, 10, axis=2), GRID)
    assert judge({"Eye_L": left, "Eye_R": right}, GRID, manifest).holds == []
    (reason,) = judge({"Eye_L": right, "Eye_R": left}, GRID, manifest).holds
    assert "Eye_R lies to the left of Eye_L" in reason
