"""Registries' addresses, with a placeholder for each token. The gateway puts the token back, for downloads alone."""

import re
import zlib
from binascii import a2b_base64, b2a_base64

from stockade.plan.model import RegistryToken
from stockade.util import tokens
from stockade.util.debug import suppress

# A password may hold a slash or an @ as it is, though it should not.
_URL = (
    r"(?P<scheme>[A-Za-z][\w+]{0,20}://)(?:(?P<login>[^/\s]*|[^/\s:@,|]*:(?!\d+[/,|])\S*?)@)?"
    r"(?P<host>[^/\s,|@\"'?]*)(?P<rest>[^\s,|\"'\]]*)"
)
# Where hosted registries take a token in the path, which the gateway does not rewrite.
_IN_PATH = (
    r"/t/[^/]+|/auth/[^/]+|/priv/[^/]+|(?<=\.fury\.io)/[^/]+(?=/[^/])|(?<=dl\.cloudsmith\.io)/(?!public/|basic/)[^/]+"
    # Any query, and any name that looks random, but for the id of a project at Azure.
    r"|\?.+|/(?=[A-Za-z_-]*\d)(?=[\d_-]*[A-Za-z])(?:[A-Za-z\d]{16,}|[\w-]{32,})(?=/|$)(?!/_packaging)"
)


def _unescaped(text: str) -> str:
    if "%" not in text:
        return text
    from urllib.parse import unquote

    return unquote(text)


def hosts(text: str) -> list[str]:
    """List the host and port of each web address. npm and Yarn leave out the scheme, and mean https."""
    from stockade.policy.hosts import parse_pattern  # like `unquote`, only when needed, for a faster start

    found = []
    for url in re.finditer(_URL, f"https:{text}" if text.startswith("//") else text):
        with suppress(ValueError):
            host, port = parse_pattern(url["host"]), {"https://": 443, "http://": 80}.get(url["scheme"].split("+")[-1])
            found += [str(host._replace(port=host.port or port))] if port and not host.wildcard else []
    return found


class Registries:
    def __init__(self) -> None:
        self.tokens: dict[str, RegistryToken] = {}  # by placeholder
        self.lost: list[str] = []  # the hosts whose address held a token that no placeholder can stand for

    def placeholder(self, key: str, value: str, to: list[str]) -> str:
        """It is the same in each run, since the runs of a project share the file that holds it."""
        number = zlib.crc32(ascii((key, to)).encode())
        while True:
            text = f"stockade-placeholder-{number:08x}-not-the-real-token"
            token = RegistryToken(text, value, tuple(to))
            if not (to and value.isprintable()) or self.tokens.setdefault(text, token) == token:
                return text
            number += 1

    def login(self, key: str, value: str, to: list[str], base64: bool) -> str | None:
        """Return what stands for a token, or for USER:PASSWORD."""
        if base64:
            with suppress(ValueError):
                return b2a_base64(
                    self.placeholder(key, a2b_base64(value).decode(), to).encode(), newline=False
                ).decode()
            return None
        scheme = "Bearer " * value.startswith("Bearer ")
        parts = value.removeprefix(scheme).split(":", 1)
        return scheme + ":".join(part and self.placeholder(key, part, to) for part in parts)

    def addresses(self, key: str, text: str, is_trusted: bool) -> str:
        """Replace the logins in the addresses of a text. The user's name goes too: many hosts take a token there."""

        def shown(url: re.Match[str]) -> str:
            scheme, place, login = url["scheme"], url["host"] + url["rest"], url["login"] or ""
            if "http" in scheme or ":" in login:
                parts = map(_unescaped, login.split(":", 1))
                to = hosts(scheme + place) if is_trusted else []
                login = ":".join(part and self.placeholder(key, part, to) for part in parts)
            plain = tokens.without_tokens(scheme + re.sub(_IN_PATH, "", place) if url["host"] else scheme + place)
            if plain != scheme + place:
                self.lost.append(url["host"])
            return scheme + (login and f"{login}@") + plain.removeprefix(scheme)

        return re.sub(_URL, shown, text) if "://" in text else text


def without_addresses(text: str) -> str:
    return re.sub(_URL, "", text) if "://" in text else text
