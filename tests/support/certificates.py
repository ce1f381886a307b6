"""A certificate authority of a test's own, made with openssl."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from retinode.settings.tls import TlsSettings
from tests.support.outside import require_tool

LOOPBACK_NAMES = "DNS:localhost,IP:127.0.0.1"


def _create(stem, *options):
    certificate, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
    command = [require_tool("openssl"), "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={stem.name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", certificate, "-keyout", key]
    subprocess.run([*command, *options], check=True, capture_output=True)
    return certificate, key


@dataclass(frozen=True)
class Authority:
    certificate: Path
    key: Path

    def issue(self, name, hosts=LOOPBACK_NAMES):
        """Settings for a server or client that has a new certificate, and trusts this authority."""
        certificate, key = _create(
            self.certificate.with_name(name),
            *("-CA", self.certificate, "-CAkey", self.key),
            *("-addext", f"subjectAltName={hosts}", "-addext", "basicConstraints=critical,CA:FALSE"),
        )
        return TlsSettings(ca_file=self.certificate, certificate_file=certificate, key_file=key)


def authority(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return Authority(*_create(folder / f"authority-{folder.name}", "-addext", "keyUsage=keyCertSign"))


def dcmtk_options(tls):
    """The same settings for a DCMTK program."""
    own = ["+tls", tls.key_file, tls.certificate_file] if tls.certificate_file else ["+tla"]
    return [*map(str, own), "+cf", str(tls.ca_file)]
