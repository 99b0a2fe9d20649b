import pytest

from aiace_node.models.store import ModelStore
from aiace_node.resources import bundled
from aiace_node.routing.rules import Rule, load_rules
from aiace_node.toml_file import SettingsError

COMPLETE = """\
model = "head-neck"
send_to = ["tps"]

[match]                   # every key must match, any of its patterns; letter case is ignored
ProtocolName = ["*head*neck*", "*H&N*"]
"""


def load(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.toml").write_bytes(text.encode())
    return load_rules(folder, ["tps"], ModelStore())


def test_a_complete_rule(tmp_path):
    (rule,) = load(tmp_path, head_neck=COMPLETE)
    assert (rule.name, rule.models, rule.send_to) == ("head_neck", ("head-neck",), ("tps",))
    assert rule.match == {"ProtocolName": ("*head*neck*", "*H&N*")}
    assert not rule.keep_back
    assert not rule.allow_uneven_spacing


def test_notepad_reads_the_same(tmp_path):
    assert load(tmp_path, a="\ufeff" + COMPLETE.replace("\n", "\r\n")) == load(tmp_path, a=COMPLETE)


def test_a_list_of_one_needs_no_brackets_and_a_repeat_counts_once(tmp_path):
    a, b = load(
        tmp_path,
        a=COMPLETE.replace('["tps"]', '"tps"'),
        b=COMPLETE.replace('["tps"]', '["tps", "tps"]'),
    )
    assert a.send_to == b.send_to == ("tps",)


def test_order_comes_before_name(tmp_path):
    rules = load(tmp_path, b=COMPLETE, a=COMPLETE, z="order = 5\n" + COMPLETE)
    assert [rule.name for rule in rules] == ["z", "a", "b"]


def test_an_editors_leftovers_are_not_rules(tmp_path):
    for name in ("._a.toml", "a.toml~", "notes.txt"):
        (tmp_path / name).write_bytes(b"\xff")
    assert len(load(tmp_path, a=COMPLETE)) == 1


def test_a_rule_survives_json():
    (rule,) = load_rules(bundled("routing_rules"), ["tps"], ModelStore())
    assert Rule.model_validate_json(rule.model_dump_json()) == rule


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("keepback = true\n" + COMPLETE, "keepback: unknown key; did you mean keep_back?"),
        ('name = "x"\n' + COMPLETE, "name: unknown key"),
        (COMPLETE.replace("tps", "TPS"), "send_to: the settings have no destination 'TPS'; did"),
        (COMPLETE.replace('"tps"', ""), "send_to: must not be empty"),
        (COMPLETE.replace("head-neck", "pelvis"), "model: there is no model 'pelvis'"),
        (COMPLETE.replace("head-neck", "aiace"), "model: 'aiace' edits contours"),
        (COMPLETE.partition("[match]")[0], "match: is required"),
        (COMPLETE.partition("ProtocolName")[0], "match: must not be empty"),
        (COMPLETE + "Protocolname = 'x'", "match.Protocolname: 'Protocolname' is not a DICOM"),
        (COMPLETE + "keep_back = true", "match.keep_back: 'keep_back' is not a DICOM keyword"),
        (COMPLETE + "StationName = []", "match.StationName: must not be empty"),
        (COMPLETE + "KVP = [120]", "match.KVP: should be a valid string, not 120"),
        (COMPLETE + "ProcedureCodeSequence = 'x'", "match.ProcedureCodeSequence: a sequence is"),
        (COMPLETE + "[exclude]\nImageType = 're:('", "exclude.ImageType: 're:(' is not a regular"),
        (COMPLETE + "[structures.Parotis_L]", "structures.Parotis_L: the model draws no"),
        (COMPLETE + "[structures.Cord]\nsource = 'x'", "structures.Cord.source: the model draws"),
        (COMPLETE + "[structures.Seventeen_letters]", "structures.Seventeen_letters: 'Seventeen_"),
        (COMPLETE + "[structures.Larynx]\ncolor = 'red'", "structures.Larynx.color: 'red' is not"),
        (COMPLETE + "[structures.Larynx]\ncolor = [0, 0, 256]", "structures.Larynx.color: should"),
        (COMPLETE + "[structures.Larynx]\nroi_type = 'OAR'", "structures.Larynx.roi_type: should"),
        (COMPLETE + "[structures.Larynx]\n[structures.LARYNX]", "structures: Larynx and LARYNX"),
    ],
)
def test_a_mistake_gives_file_key_and_cause(tmp_path, text, message):
    with pytest.raises(SettingsError) as error:
        load(tmp_path, rule=text)
    assert str(error.value).startswith(f"{tmp_path / 'rule.toml'}: {message}")


@pytest.mark.parametrize("name", ["Parotid_R", "RT_PAROTID", "RightParotid", "ParotidR", "r-par"])
def test_a_new_name_may_not_change_sides(tmp_path, name):
    entry = f"[structures.{name}]\nsource = "
    assert load(tmp_path, rule=f"{COMPLETE}{entry}'Parotid_R'")
    with pytest.raises(SettingsError, match="swaps left and right"):
        load(tmp_path, rule=f"{COMPLETE}{entry}'Parotid_L'")


def test_one_error_covers_all_files(tmp_path):
    with pytest.raises(SettingsError, match=r"(?s)a\.toml: .*b\.toml: "):
        load(tmp_path, a="", b="[")
