"""The certificates that programs inside trust beside the gateway's own: the system's, and those that the user added."""

import binascii
import os
import re

from stockade.policy import written
from stockade.policy.variables import CERTIFICATE_FILES
from stockade.system import files
from stockade.util.debug import suppress
from stockade.util.paths import parent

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


def _of_npm() -> list[str]:
    """List what npm's files name as `cafile`. Inside, a variable overrides that."""
    nodes = (f"{folder}/node" for folder in os.environ.get("PATH", "").split(":") if folder.startswith("/"))
    prefixes = [parent(parent(os.path.realpath(each))) for each in nodes if os.access(each, os.X_OK)]
    found = []
    for path in os.path.expanduser("~/.npmrc"), "/etc/npmrc", *(f"{each}/etc/npmrc" for each in prefixes[:1]):
        with suppress(OSError):
            names = re.findall(
                rb"(?m)^\s*cafile\s*=\s*\"?([^\r\n\"]+)", files.read(real := os.path.realpath(path), 1 << 20)
            )
            if names and not written.holds(real):
                found.append(os.path.expanduser(os.fsdecode(names[-1].strip())))
    return found


def certificates() -> bytes:
    """Gather the certificates and nothing else, since such a file may also hold a key."""
    paths = [*_SYSTEM, *map(os.environ.get, CERTIFICATE_FILES), *_of_npm()]
    found: dict[bytes, None] = {}
    for path in dict.fromkeys(map(os.path.realpath, filter(None, paths))):
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            found |= dict.fromkeys(_CERTIFICATE.findall(file.read(1 << 24) or b""))
    return b"".join(certificate + b"\n" for certificate in found)
