"""Certificates for tests, made with the openssl program."""

import subprocess

from tests.programs import find_program


def make_certificate(folder, name, signed_by=None, names="IP:127.0.0.1", days=365):
    """Writes NAME.crt and NAME.key; self-signed unless `signed_by` names another pair there."""
    command = [find_program("openssl"), "req", "-x509", "-noenc", "-days", str(days)]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    if names:
        command += ["-addext", f"subjectAltName={names}"]
    if signed_by:
        command += ["-CA", f"{signed_by}.crt", "-CAkey", f"{signed_by}.key"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    folder.mkdir(exist_ok=True)
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.crt", folder / f"{name}.key"
