import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset

from aiace_node.resources import bundled
from aiace_node.routing.matching import route
from aiace_node.routing.patterns import fits
from aiace_node.routing.rules import Rule, load_rules
from tests.synthetic import write_series

SHIPPED = load_rules(bundled("routing_rules"))


@pytest.fixture
def image(tmp_path):
    return lambda **attributes: write_series(tmp_path, slices=1, **attributes)[0]


def rule(name="a", exclude=None, **match):
    return Rule(name=name, model="m", send_to=["tps"], match=match, exclude=exclude or {})


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("*head*neck*", "RT HEAD & Neck 2mm", True),
        ("head", "head and neck", False),
        ("neck", "head and neck", False),
        ("H?N", "h&n", True),
        ("Neck [adult]", "neck [Adult]", True),
        ("Neck [adult]", "Neck a", False),
        ("2.5", "225", False),
        ("*tête*", "TÊTE et cou", True),
        (r"re:^RT_\d+$", "rt_12", True),
        (r"re:^RT_\d+$", "rt_12b", False),
    ],
)
def test_patterns(pattern, text, expected):
    assert fits(pattern, text) is expected


@given(st.text(st.characters(exclude_characters="*?:"), min_size=1))
def test_text_without_wildcards_fits_only_itself(text):
    assert fits(text, text)
    assert not fits(text, text + "x")


def test_every_key_must_match(image):
    rules = [rule(ProtocolName=["x", "head*"], StationName=["CT2"])]
    assert route(rules, image(StationName="CT2")).rule == rules[0]
    routing = route(rules, image(StationName="CT1"))
    assert routing.rule is None
    assert routing.reasons == {"a": 'StationName "CT1" fits none of CT2'}


@pytest.mark.parametrize("protocol", [None, ""])
def test_no_protocol_name_is_no_match(image, protocol):
    routing = route([rule(ProtocolName=["*"])], image(ProtocolName=protocol))
    assert (routing.rule, routing.reasons) == (None, {"a": "the series has no ProtocolName"})


def test_ae_titles(image):
    rules = [rule(CallingAETitle=["CT?"], CalledAETitle=["AIACE_HN"])]
    path = image(ProtocolName=None)
    assert route(rules, path, "CT1", "AIACE_HN").rule
    assert not route(rules, path, "AIACE_HN", "CT1").rule
    assert not route(rules, path).rule


def test_the_first_match_wins_and_the_rest_say_why_not(image):
    rules = [
        rule("excluded", exclude={"ImageType": ["axial"]}, Modality=["CT"]),
        rule("first", ImageType=["ORIGINAL\\PRIMARY\\*"]),
        rule("second", Modality=["CT"]),
    ]
    routing = route(rules, image())
    assert routing.rule.name == "first"
    assert routing.reasons == {
        "excluded": 'ImageType "AXIAL" is excluded by axial',
        "second": "it matches too, but first comes first",
    }


def test_attributes_in_sequences_numbers_and_other_character_sets(image):
    code = Dataset()
    code.CodeMeaning = "RT planning"
    path = image(
        SpecificCharacterSet="ISO_IR 100",
        ProtocolName="Tête",
        ProcedureCodeSequence=[code],
        KVP=120,
    )
    match = {"ProcedureCodeSequence.CodeMeaning": ["rt *"], "KVP": ["120*"], "ProtocolName": "tête"}
    assert route([rule(**match)], path).rule


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        *(("ProtocolName", v) for v in ("5.1 RT HEAD/NECK", "RT_HeadNeck", "H&N", "RT_HN_2mm")),
        *(
            ("SeriesDescription", v)
            for v in (
                "RT_HeadNeck  2.0  Br38  3  iMAR",
                "2.5mm ASiR-V 40%",
                "Neck ASIR 30.0%",
                "STD 50% ASIR",
                "O-MAR, iDose (3)",
                "Non-gated",
                "ungated with Omnipaque",
                "Semipermanent mask",
                "Arterial phase",
                "Average",
            )
        ),
        ("ImageType", ["ORIGINAL", "PRIMARY", "AXIAL", "CT_SOM5 SPI"]),
        ("ImageType", ["DERIVED", "SECONDARY", "AXIAL"]),
        ("ManufacturerModelName", "SOMATOM Confidence"),
        ("Manufacturer", "Varian Medical Systems"),
    ],
)
def test_the_shipped_rule_takes_planning_scans(image, keyword, value):
    assert route(SHIPPED, image(**{keyword: value})).reasons == {}


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        *(("ProtocolName", v) for v in ("Pelvis", "Head", "Dr Hahn chest", "Head and neck CBCT")),
        *(
            ("SeriesDescription", v)
            for v in (
                "T=50%,PR=45% -> 55%",
                "Gated, 40.0%B",
                "0.0%, iDose (3)",
                "RespCT 3.0 B30f 25% In",
                "4DCT phase 3",
                "t-MIP",
                "tMIP",
                "CT_MIP",
                "Resp t-MaxIP",
                "MinIP",
                "Max(10)",
                "kVCBCT_01",
            )
        ),
        ("ImageType", ["DERIVED", "SECONDARY", "AXIAL", "MIP"]),
        ("NominalPercentageOfRespiratoryPhase", 0.0),
        ("ManufacturerModelName", "Patient Verification"),
        ("ManufacturerModelName", "OBI Cone-beam CT"),
        ("ManufacturerModelName", "Halcyon - PVA"),
        ("ManufacturerModelName", "Elekta XVI"),
    ],
)
def test_the_shipped_rule_leaves_out_phases_projections_and_cone_beam(image, keyword, value):
    assert route(SHIPPED, image(**{keyword: value})).reasons["head_neck"].startswith(keyword)
