"""The public half of an ssh key, and whether an agent has the other."""

import base64
import os
import re
import socket
from collections.abc import Callable

from stockade.util.debug import suppress

_PUBLIC = r"((?:ssh|ecdsa|sk)-[\w@.-]+) +(AAAA[A-Za-z0-9+/]+=*)"
_PRIVATE = r"-----BEGIN OPENSSH PRIVATE KEY-----([^-]+)-----"
_MAGIC = b"openssh-key-v1\0"
_REQUEST_IDENTITIES = b"\0\0\0\1\x0b"


def _field(data: bytes) -> tuple[bytes, bytes]:
    end = 4 + int.from_bytes(data[:4])
    return data[4:end], data[end:]


def _in_private_file(text: str) -> str:
    """OpenSSH's format has the public key first, and never encrypts it."""
    with suppress(ValueError):
        if (match := re.search(_PRIVATE, text)) and (data := base64.b64decode(match[1])).startswith(_MAGIC):
            rest = data.removeprefix(_MAGIC)
            for _ in "cipher", "derivation", "its options":
                rest = _field(rest)[1]
            key = _field(rest[4:])[0]
            return f"{_field(key)[0].decode()} {base64.b64encode(key).decode()}"
    return ""


def public(setting: str, folder: str, read: Callable[[str], str]) -> str | None:
    """Return the key that `user.signingkey` means, as its type and its base64."""
    if setting.startswith(("key::", "ssh-")):
        texts = [setting.removeprefix("key::")]
    else:
        text = read(path := os.path.join(folder, os.path.expanduser(setting)))
        texts = [text, _in_private_file(text), read(f"{path}.pub")]
    return next((f"{match[1]} {match[2]}" for text in texts if (match := re.match(_PUBLIC, text.strip()))), None)


def is_in_agent(key: str, agent: str) -> bool:
    with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as answer:
        sock.settimeout(2)
        sock.connect(agent)
        sock.sendall(_REQUEST_IDENTITIES)
        return base64.b64decode(key.split()[1]) in answer.read(min(int.from_bytes(answer.read(4)), 1 << 20))
    return False
