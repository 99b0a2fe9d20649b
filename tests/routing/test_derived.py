import tomllib

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from aiace_node.geometry.image import Grid
from aiace_node.geometry.region import to_region
from aiace_node.geometry.structure import Structure
from aiace_node.routing.template import (
    Entry,
    Template,
    apply_template,
    follow_edits,
    followers,
    template_mistakes,
)

GRID = Grid((-50, -50), (1, 1), 120, 120, np.arange(10) * 3.0)


def block(x, y, z=(3.0, 6.0)):
    corners = np.array([(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1])], float)
    return {at: [corners] for at in z}


DRAWN = [
    Structure("External", block((-30, 30), (-20, 20), GRID.z_mm.tolist())),
    Structure("Parotid_L", block((15, 28), (0, 10))),
    Structure("Parotid_R", block((-25, -15), (0, 10), (6.0, 9.0))),
    Structure("Bone", block((10, 20), (5, 40), (6.0, 9.0))),
    Structure("Larynx", {}, description="Not found"),
]


def template(text):
    return TypeAdapter(Template).validate_python(tomllib.loads(text))


def made(text):
    return {s.name: s for s in apply_template(template(text), DRAWN, GRID)}


def areas(structure):
    return {z: round(to_region(plane).area, 6) for z, plane in structure.contours.items()}


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ('union = ["Parotid_L", "Parotid_R"]', {3: 130, 6: 230, 9: 100}),
        ('union = ["Parotid_L", "Bone"]', {3: 130, 6: 130 + 350 - 25, 9: 350}),
        ('intersection = ["Parotid_L", "Bone"]', {6: 25}),
        ('source = "Parotid_L", subtract = "Bone"', {3: 130, 6: 105}),
        ('source = "Bone", crop_to_body = true', {6: 150, 9: 150}),
        ('intersection = ["Parotid_L", "Parotid_R"]', {}),
    ],
)
def test_set_operations_are_exact(recipe, expected):
    assert areas(made(f"X = {{ {recipe} }}")["X"]) == expected


def test_a_ring_is_grown_then_hollowed_then_cropped():
    recipe = 'source = "Parotid_L", margin_mm = 4, subtract = "Parotid_L", crop_to_body = true'
    ring = made(f"Ring = {{ {recipe} }}")["Ring"]
    outer, hole = sorted(ring.contours[3.0], key=len, reverse=True)
    assert to_region([outer]).bounds == pytest.approx((11, -4, 30, 14), abs=0.2)
    assert to_region([hole]).bounds == (15, 0, 28, 10)
    assert ring.description == "Parotid_L, grown 4 mm, minus Parotid_L, in the body"
    assert ring.code is None


def test_directions_are_the_patients_and_steps_need_not_be_sent():
    sent = made("""
        Inner = { source = "External", margin_mm = { left = -10, anterior = -3 }, send = false }
        Skin = { source = "External", subtract = "Inner" }
    """)
    assert list(sent) == ["Skin"]
    assert sent["Skin"].roi_type == "ORGAN"
    inner = to_region(DRAWN[0].contours[9.0]) - to_region(sent["Skin"].contours[9.0])
    assert inner.buffer(-1).buffer(1).bounds == pytest.approx((-30, -17, 20, 20), abs=0.2)


@pytest.mark.parametrize(
    "recipe",
    [
        'union = ["Parotid_L", "Larynx"]',
        'source = "Parotid_L", subtract = "Larynx"',
        'source = "Parotid_L", subtract = "Renamed"',
        'union = ["Bone", "Step"]',
    ],
)
def test_nothing_is_made_from_an_organ_that_was_not_found(recipe):
    sent = made(f"""
        Renamed = {{ source = "Larynx" }}
        Step = {{ source = "Renamed", margin_mm = 3, send = false }}
        X = {{ {recipe} }}
    """)
    assert (sent["X"].contours, sent["X"].description) == ({}, "Not made: Larynx was not found")


def test_an_overlap_that_is_truly_empty_can_be_subtracted():
    sent = made("""
        Overlap = { intersection = ["Parotid_L", "Parotid_R"] }
        X = { source = "Bone", subtract = "Overlap" }
    """)
    assert areas(sent["X"]) == {6: 350, 9: 350}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('X = { source = "Bone", union = ["Bone", "Larynx"] }', "only one of"),
        ('X = { union = ["Bone"] }', "two names or more"),
        ("Bone = { margin_mm = { left = 3, right = -3 } }", "both grow and shrink"),
        ("Bone = { margin_mm = { up = 3 } }", "unknown key"),
        ('Bone = { margin_mm = "5 mm" }', "should be millimetres"),
        ("Bone = { margin_mm = 500 }", "should be millimetres"),
        ('X = { source = "Y" }\nY = { source = "X" }', "must come after it"),
        ('PRV_L = { source = "Parotid_R", margin_mm = 3 }', "swaps left and right"),
        ('Step = { source = "Parotid_R" }\nPRV_L = { source = "Step" }', "swaps left and right"),
        ("Bone = { send = false }", "every structure"),
    ],
)
def test_mistakes_in_a_recipe_are_refused(text, cause):
    with pytest.raises(ValidationError, match=cause):
        template(text)


def test_an_unknown_input_is_named_with_its_key():
    names = [structure.name for structure in DRAWN]
    (mistake,) = template_mistakes(template('X = { union = ["Bone", "Larnyx"] }'), names)
    assert mistake == "structures.X.union: the model draws no 'Larnyx'; did you mean Larynx?"


REVIEWED = """
    Gland_L = { source = "Parotid_L" }
    Parotid_R = {}
    Step = { union = ["Parotid_L", "Parotid_R"], send = false }
    Both = { source = "Step", subtract = "Parotid_R" }
    Parotids = { union = ["Gland_L", "Parotid_R"] }
    Spared = { source = "Gland_L", subtract = "Bone" }
"""


def after_review(**changes):
    sent = made(REVIEWED) | changes
    structures = [structure for structure in sent.values() if structure]
    return {s.name: s for s in follow_edits(template(REVIEWED), structures, changes, GRID)}


def test_derived_structures_follow_an_edit_or_say_that_they_could_not():
    sent = after_review(Gland_L=Structure("Gland_L", block((15, 20), (0, 10))))
    assert areas(sent["Parotids"]) == {3: 50, 6: 150, 9: 100}
    assert areas(sent["Both"]) == {3: 50, 6: 50}
    assert sent["Parotids"].color == made(REVIEWED)["Parotids"].color
    assert sent["Spared"].description.startswith("Out of date")


def test_a_removed_organ_empties_what_was_made_from_it():
    parotids = after_review(Parotid_R=None)["Parotids"]
    assert (parotids.contours, parotids.description) == ({}, "Not made: Parotid_R was removed")


def test_a_reviewers_own_edit_of_a_derived_structure_stands():
    own = Structure("Parotids", block((0, 1), (0, 1)), algorithm="SEMIAUTOMATIC")
    gland = Structure("Gland_L", block((15, 20), (0, 10)))
    assert after_review(Parotids=own, Gland_L=gland)["Parotids"] is own
    later = follow_edits(template(REVIEWED), [gland, DRAWN[2], own], ["Gland_L"], GRID)[-1]
    assert later.contours is own.contours
    assert later.description.startswith("Out of date")


def test_followers_are_those_whose_sources_can_be_reviewed_themselves():
    template = {
        "Cord": Entry(source="SpinalCord"),
        "Cord_PRV": Entry(source="SpinalCord", margin_mm=5),
        "Ring": Entry(source="Cord_PRV", subtract="Cord"),
        "Larynx": Entry(crop_to_body=True),
        "Parotids": Entry(union=["Parotid_L", "Parotid_R"]),
    }
    assert followers(template) == ["Cord_PRV", "Ring"]
