import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from aiace_node.settings import load_settings
from aiace_node.toml_file import SettingsError
from tests.certificates import make_certificate

HTTPS = '[http.tls]\ncertificate = "node.crt"\nkey = "node.key"\n'
PEER = '[sources.ct]\nae_title = "CT"\nhost = "127.0.0.1"\n'


@pytest.fixture(scope="module")
def load(tmp_path_factory, program):
    folder = tmp_path_factory.mktemp("tls")
    make_certificate(folder, "other")
    make_certificate(folder, "node", "other", days=9)
    encrypt = ["pkey", "-in", "node.key", "-aes128", "-passout", "pass:x", "-out", "locked.key"]
    subprocess.run([program("openssl"), *encrypt], cwd=folder, check=True)

    def load(text):
        (folder / "node.toml").write_text(text)
        return load_settings(folder / "node.toml")

    return load


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "node.example", "127.example"])
def test_plain_http_off_loopback_is_refused(load, host):
    http = f'[http]\nhost = "{host}"\n'
    with pytest.raises(SettingsError, match=r"http: .* unencrypted; add \[http.tls\]"):
        load(http)
    assert load(http + HTTPS).http.tls
    assert load(http + "behind_tls_proxy = true").http.host == host


@pytest.mark.parametrize("host", ["127.0.0.2", "::1", "localhost"])
def test_plain_http_on_loopback_is_allowed(load, host):
    assert load(f'[http]\nhost = "{host}"').http.tls is None


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (HTTPS.replace("node.key", "no.key"), r"http.tls: .*no.key cannot be read"),
        (HTTPS.replace("node.key", "other.key"), "not a PEM certificate and its key"),
        (HTTPS.replace("node.key", "locked.key"), "without a passphrase"),
        (HTTPS.replace("http", "dicom"), "dicom.tls.trusted: is required"),
        (HTTPS.replace("http", "dicom") + 'trusted = "node.key"', "holds no PEM certificate"),
        (PEER + "tls = true", r"sources.ct.tls: needs \[dicom.tls\]"),
        (PEER + 'certificate_name = "ct"', r"sources.ct.certificate_name: needs \[dicom.tls\]"),
    ],
)
def test_mistakes_are_named(load, text, complaint):
    with pytest.raises(SettingsError, match=complaint):
        load(text)


def test_the_day_of_expiry_is_read(load):
    left = load(HTTPS).http.tls.expires_at() - datetime.now(UTC)
    assert timedelta(days=8) < left <= timedelta(days=9)
