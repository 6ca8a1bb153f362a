"""The certificates that programs inside trust beside the gateway's own: the system's, and those that the user added."""

import binascii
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


def as_der(bundle: bytes) -> list[bytes]:
    """Decode the certificates. One that is cut short is left out, since Java would reject them all for it."""
    found = []
    for certificate in _CERTIFICATE.findall(bundle):
        with suppress(ValueError):
            found.append(binascii.a2b_base64(certificate.split(b"-----")[2]))
    return [each for each in found if len(each) == 4 + int.from_bytes(each[2:4])]  # after a tag, two bytes of length


def certificates() -> bytes:
    """Gather the certificates and nothing else, since such a file may also hold a key."""
    paths = [*_SYSTEM, *map(os.environ.get, CERTIFICATE_FILES)]
    found: dict[bytes, None] = {}
    for path in dict.fromkeys(map(os.path.realpath, filter(None, paths))):
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            found |= dict.fromkeys(_CERTIFICATE.findall(file.read(1 << 24) or b""))
    return b"".join(certificate + b"\n" for certificate in found)
