import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiace_node.errors import InputError
from aiace_node.geometry.sides import side_of
from aiace_node.qa.names import match_names
from aiace_node.settings import load_settings

ALIASES = {"Parotid_L": ["Lt Parotid", "PAROTID_LT"]}


@pytest.mark.parametrize(
    ("automatic", "returned", "expected"),
    [
        (["Heart"], ["HEART", "Heart"], {"Heart": ["Heart"], "HEART #2": ["HEART"]}),
        (["Heart"], ["heart"], {"Heart": ["heart"]}),
        (["Parotid_L"], ["lt parotid"], {"Parotid_L": ["lt parotid"]}),
        (["PAROTID_LT"], ["Lt Parotid"], {"Parotid_L": ["Lt Parotid"]}),
        (["Parotid_L"], ["Parotid_R"], {"Parotid_L": [], "Parotid_R": ["Parotid_R"]}),
        (["Parotid_L"], ["Parotid"], {"Parotid_L": [], "Parotid": ["Parotid"]}),
        (["Heart"], ["Heart", "Heart (1)"], {"Heart": "ambiguous"}),
        (["Heart"], ["Heart (1)"], {"Heart": "ambiguous"}),
        (["Heart"], ["heart", "HEART"], {"Heart": "ambiguous"}),
        (["Parotid_L"], ["Lt Parotid", "PAROTID_LT"], {"Parotid_L": "ambiguous"}),
        (["Rib", "Rib (1)"], ["Rib (1)", "Rib"], {"Rib": ["Rib"], "Rib (1)": ["Rib (1)"]}),
    ],
)
def test_names_match_exactly_then_without_case_then_by_alias(automatic, returned, expected):
    found = {
        match.organ: "ambiguous" if match.ambiguous else [returned[i] for i in match.returned]
        for match in match_names(automatic, returned, ALIASES)
    }
    assert found == expected


NAMES = st.lists(st.sampled_from(["a", "A", "a (1)", "a #2", "b", "Parotid_L", "Lt Parotid"]))


@given(NAMES, NAMES)
def test_no_structure_is_lost_and_no_organ_counted_twice(automatic, returned):
    matches = match_names(automatic, returned, ALIASES)
    assert [m.automatic for m in matches if m.automatic is not None] == list(range(len(automatic)))
    assert {index for m in matches for index in m.returned} == set(range(len(returned)))
    assert len({m.organ.casefold() for m in matches}) == len(matches)


def test_sides():
    assert {side_of(n) for n in ("Parotid_L", "PAROTID_LT", "LeftLung", "L lens")} == {"left"}
    assert {side_of(n) for n in ("Lung_R", "Rt-Parotid", "kidney (right)")} == {"right"}
    assert {side_of(n) for n in ("VB_L1", "Lens", "Rectum", "Lungs L+R")} == {None}


@pytest.mark.parametrize(
    ("aliases", "cause"),
    [
        ('Parotid_L = "Rt Parotid"', "both the left and the right"),
        ('Cord = ["Myelon"]\nCanal = ["myelon"]', "under both Cord and Canal"),
    ],
)
def test_aliases_that_would_mix_organs_are_refused(tmp_path, aliases, cause):
    (path := tmp_path / "node.toml").write_text(f"[qa.aliases]\n{aliases}")
    with pytest.raises(InputError, match=f"qa.aliases: .*{cause}"):
        load_settings(path)
