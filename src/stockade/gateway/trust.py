"""The certificates that programs inside trust beside the gateway's own: the system's, and those that the user added."""

import os
import re

from stockade.policy.variables import CERTIFICATE_FILES
from stockade.util.debug import suppress

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_SYSTEM = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def certificates() -> bytes:
    """Gather the certificates and nothing else, since such a file may also hold a key."""
    paths = [*_SYSTEM, *map(os.environ.get, CERTIFICATE_FILES)]
    found: dict[bytes, None] = {}
    for path in dict.fromkeys(map(os.path.realpath, filter(None, paths))):
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            found |= dict.fromkeys(_CERTIFICATE.findall(file.read(1 << 24) or b""))
    return b"".join(certificate + b"\n" for certificate in found)
