"""Keys and certificates for etcd and for cluster nodes."""

import subprocess
from pathlib import Path

from conftest import PATIENCE

# What a client requires of the certificate of a server on loopback.
FOR_LOOPBACK = (
    *("-addext", "subjectAltName=IP:127.0.0.1"),
    *("-addext", "basicConstraints=CA:FALSE"),
)


def openssl(*arguments: object) -> None:
    subprocess.run(["openssl", *map(str, arguments)], check=True, timeout=PATIENCE)


def make_certificate(folder: Path, name: str, *flags: object) -> tuple[Path, Path]:
    """Gives the files of a certificate and its key. It is self-signed unless `flags` name a CA."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    openssl(
        *("req", "-x509", "-nodes", "-subj", f"/CN={name}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-out", cert, "-keyout", key, *flags),
    )
    return cert, key
