import pytest

from aiace_node.settings import load_settings
from aiace_node.toml_file import SettingsError

COMPLETE = """\
data_dir = "data"
rules_dir = "routing_rules"

[dicom]
ae_title = "AIACE"
host = "127.0.0.1"
port = 11112
quiet_seconds = 10        # a source may set its own

[http]
host = "127.0.0.1"
port = 8080

[sources.scanner]         # who may send; everyone else is rejected
ae_title = "CT1"
host = "127.0.0.1"

[destinations.tps]        # may also send structure sets back
ae_title = "TPS"
host = "127.0.0.1"
port = 11113
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "node.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "node.toml")

    return load


def test_a_complete_file(load, tmp_path):
    settings = load(COMPLETE)
    assert settings.data_dir == tmp_path / "data"
    assert settings.rules_dir == tmp_path / "routing_rules"
    assert (settings.dicom.ae_title, settings.dicom.port) == ("AIACE", 11112)
    tps = settings.destinations["tps"]
    assert (tps.port, tps.forward_ct, tps.holes) == (11113, False, "keyhole")
    assert tps.retry_hours > 72


def test_defaults_stay_on_this_machine_and_beside_the_file(load, tmp_path):
    settings = load("[dicom]")
    assert settings.dicom.host == settings.http.host == "127.0.0.1"
    assert settings.data_dir == tmp_path / "data"
    assert settings.sources == {}


def test_notepad_reads_the_same(load):
    assert load(COMPLETE.replace("\n", "\r\n"), "utf-8-sig") == load(COMPLETE)


def test_utf_16_is_refused_by_name(load):
    with pytest.raises(SettingsError, match=r"node\.toml: is not UTF-8"):
        load(COMPLETE, "utf-16")


def test_a_source_may_have_its_own_quiet_time(load, tmp_path):
    settings = load(COMPLETE + '[sources.share]\nfolder = "in"\nquiet_seconds = 45')
    assert settings.sources["share"].folder == tmp_path / "in"
    assert (settings.quiet_seconds("share"), settings.quiet_seconds("scanner")) == (45, 10)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_caller_needs_both_title_and_address(load, host):
    source = load(f'[sources.ct]\nae_title = "CT1"\nhost = "{host}"').sources["ct"]
    assert source.is_caller("CT1             ", "127.0.0.1")
    assert source.is_caller("CT1", "::ffff:127.0.0.1")
    assert not source.is_caller("CT2", "127.0.0.1")
    assert not source.is_caller("CT1", "127.0.0.2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[dicom]\nprot = 1", "dicom.prot: unknown key; did you mean port?"),
        ("[destination.tps]", "destination: unknown key; did you mean destinations?"),
        ("[dicom]\nport = 70000", "dicom.port: should be less than or equal to 65535, not 70000"),
        ("[dicom]\nport = true", "dicom.port: should be a valid integer"),
        ("[dicom]\nquiet_seconds = 0", "dicom.quiet_seconds: should be greater than 0"),
        ("[dicom]\nquiet_seconds = nan", "dicom.quiet_seconds: should be a finite number"),
        ('[dicom]\nae_title = "SEVENTEEN_LETTERS"', "dicom.ae_title: 'SEVENTEEN_LETTERS' is not"),
        ('[dicom]\nhost = "127.0.0.1:104"', "dicom.host: '127.0.0.1:104' is neither"),
        ('[dicom]\nhost = "127.0.0.010"', "dicom.host: '127.0.0.010' is neither"),
        ("[dicom]\nport = 8080", "http.port: 8080 is already dicom.port"),
        ("", "is empty"),
        ("dicom = 3", "dicom: should be a table"),
        ('data_dir = ""', "data_dir: is empty"),
        ('models_dir = "mine"', "models_dir: there is no folder"),
        ('[sources.ct]\nae_title = "CT1"', "sources.ct: host is missing"),
        ('[destinations.a]\nfolder = "a"\nport = 1', "destinations.a: give either folder, or"),
        ('[destinations.a]\nfolder = "a"\nholes = "x"', "destinations.a.holes: should be 'keyh"),
        ('[sources.a]\nfolder = "in"\n[sources.b]\nfolder = "in/"', "sources.b: has the same"),
        ('[sources.a]\nfolder = "."', "sources.a.folder: the node empties this folder"),
        (
            '[sources.a]\nfolder = "x"\n[destinations.b]\nfolder = "x/out"',
            "sources.a.folder: the node empties this folder, and destinations.b.folder lies",
        ),
        (
            "\n[dicom\n",
            "is not valid TOML: Expected ']' at the end of a table declaration (at line 2",
        ),
    ],
)
def test_a_mistake_gives_file_key_and_cause(load, tmp_path, text, message):
    with pytest.raises(SettingsError) as error:
        load(text)
    assert str(error.value).startswith(f"{tmp_path / 'node.toml'}: {message}")


def test_all_mistakes_come_at_once(load):
    with pytest.raises(SettingsError, match=r"dicom\.port.*\n.*http\.port"):
        load("[dicom]\nport = 0\n[http]\nport = 0")


def test_a_missing_file(tmp_path):
    with pytest.raises(SettingsError, match=r"none\.toml: there is no such .* --config FILE"):
        load_settings(tmp_path / "none.toml")
