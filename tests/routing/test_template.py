import numpy as np
from pydantic import TypeAdapter

from aiace_node.geometry.image import Grid
from aiace_node.geometry.structure import Code, Structure
from aiace_node.routing.template import Template, apply_template, template_mistakes

GRID = Grid((0, 0), (1, 1), 20, 20, np.arange(4) * 3.0)
TRIANGLE = {3.0: [np.array([[0.0, 0], [9, 0], [0, 4]])]}
DRAWN = [
    Structure("External", {}),
    Structure("Parotid_L", TRIANGLE, description="touches the last slice"),
    Structure("Parotid_R", {}),
    Structure("Unheard_Of", {}),
]


def test_without_a_template_everything_is_sent_with_its_standard_look():
    external, left, right, other = apply_template({}, DRAWN, GRID)
    assert (external.roi_type, left.roi_type, other.roi_type) == ("EXTERNAL", "ORGAN", "ORGAN")
    assert left.code == Code("59798", "FMA", "Left parotid gland")
    assert right.code == Code("59797", "FMA", "Right parotid gland")
    assert other.code is None
    assert len({external.color, left.color, right.color, other.color}) == 4


def test_a_template_chooses_orders_and_renames():
    own_code = {"value": "B1", "scheme": "99LOCAL", "meaning": "Body"}
    template = TypeAdapter(Template).validate_python(
        {
            "Lt Parotid": {"source": "Parotid_L", "color": "#ff8001", "roi_type": "AVOIDANCE"},
            "BODY": {"source": "External", "color": [1, 2, 3], "code": own_code},
        }
    )
    parotid, body = apply_template(template, DRAWN, GRID)
    assert (parotid.name, parotid.color) == ("Lt Parotid", (255, 128, 1))
    assert (parotid.roi_type, parotid.code.value) == ("AVOIDANCE", "59798")
    assert parotid.contours is TRIANGLE
    assert parotid.description == "touches the last slice"
    assert (body.name, body.color, body.roi_type) == ("BODY", (1, 2, 3), "EXTERNAL")
    assert body.code == Code("B1", "99LOCAL", "Body")


def test_a_models_long_name_needs_a_template():
    (mistake,) = template_mistakes({}, ["Larynx", "submandibular_gland_left"])
    assert "'submandibular_gland_left' needs a name of at most 16" in mistake
