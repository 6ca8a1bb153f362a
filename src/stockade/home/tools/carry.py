"""Reads the user's settings, and makes what a sandbox gets of them: see `table`."""

import os
import re
from collections.abc import Container, Iterator, Mapping
from functools import partial

from stockade.home.tools import formats, registries
from stockade.home.tools.table import File, Tool
from stockade.policy import written
from stockade.system import files
from stockade.util import folders, tokens
from stockade.util.debug import suppress
from stockade.util.errors import reason
from stockade.util.paths import escape, nearest, parent, resolve

_MAX_FILE = 1 << 20
_VARIABLE = r"\$\{(?:env\.)?(\w+)(?:\?|:?-([^}]*))?\}|^\$(\w+)$|^%(\w+)%$"
_ALIAS = r"""(?m)^alias +(?:-- +)?[\w.:+-]+[= ](?:'[^'\n]*'|"[^"`$\\\n]*"|[\w./~+-]+)(?=[ \t]*(?:$|;$| #))"""
_UNSET_OR_ENCRYPTED = r"\$\{|\{.*\}$"
_MOST_INCLUDES = 20


def _spelled(key: str) -> str:
    """Spell a key so that a file's and a variable's are alike."""
    return key.replace(".", "_").replace("-", "_")


def _is_secret(key: str, value: str) -> bool:
    if re.match(r"(--scope\.)?alias(es)?\.", key):
        return tokens.may_hold_secret(value)
    if re.search("(?i)credential.provider", key):  # Cargo's own have such words in their names
        return tokens.may_hold_secret(re.sub(r"cargo:[\w-]+", "", value))
    rest = registries.without_addresses(value)
    is_named_so = tokens.is_secret_name(key.rpartition(".")[2]) and value not in ("true", "false")
    if is_named_so and not key.startswith("tools."):  # mise has one called 1password
        return True
    return bool(re.search(r":[^\s/:@]+@", rest)) or tokens.without_tokens(rest) != rest


class Carrier:
    def __init__(self, environ: Mapping[str, str], hostile: Container[str], denied: Container[str]) -> None:
        self._environ, self._hostile, self._denied = environ, hostile, denied
        self._netrc_hosts: dict[str, list[str]] = {}
        self.registries = registries.Registries()
        self.files: dict[str, bytes] = {}  # by path in the private HOME
        self.variables: dict[str, str] = {}
        self.warnings: list[str] = []
        self.found_above: dict[str, bool] = {}  # see `File`; and whether each may be shown as it is

    def read(self, path: str) -> bytes:
        """Read a file, unless it is denied, or a sandbox may have chosen which file that is."""
        found = resolve(path)
        if found.kind != "file" or nearest(path, self._denied) or nearest(found.real, self._denied):
            return b""
        if escape(found, self._hostile) or any(self._in_a_project(link) for link, _ in found.links):
            return b""
        return files.read(found.real, _MAX_FILE)

    def _in_a_project(self, path: str) -> bool:
        """Say whether a sandbox may have written this, as when the user's dotfiles have been a project."""
        return written.holds(path) or bool(nearest(path, self._hostile))

    def _text(self, path: str) -> str:
        """Read a file, with those that it includes in Mercurial's way."""
        text = formats.decoded(self.read(path))
        for _ in range(_MOST_INCLUDES if "%include" in text else 0):
            if len(text) < _MAX_FILE // 8 and (found := re.search(r"(?m)^%include +(.*\S).*", text)):
                included = self.read(os.path.join(parent(path), os.path.expanduser(found[1])))
                text = text[: found.start()] + formats.decoded(included) + text[found.end() :]
        return text

    def add(self, tool: Tool, sources: list[tuple[File, str]], names: list[str]) -> None:
        """Carry a tool's files, each with the path that it is read from, and the variables of these names."""
        parsed, known = [], {name: self._environ[name] for name in names}
        for file, path in sources:
            try:
                if text := self._text(path):
                    parsed.append((file, path, text, own := formats.settings(file.format, text)))
                    known = dict(own) | known
            except (OSError, ValueError, RecursionError) as error:
                cause = reason(error) if isinstance(error, OSError) else str(error)
                self.warnings.append(f"the settings in {path} do not apply inside: {cause}")
        is_trusted = not any(self._in_a_project(os.path.realpath(path)) for _, path in sources)
        if not is_trusted and any(re.fullmatch(each.key, key, re.I) for each in tool.logins for key in known):
            self.warnings.append(
                f"a sandbox could have written {sources[0][1]}, so its tokens are not sent. Use --secret"
            )
        shown = partial(self._shown, tool, known, is_trusted)
        for file, path, text, own in parsed:
            if kept := formats.FORMATS[file.format](text, shown):
                self.files[file.inside or file.path] = kept.encode(errors="surrogateescape")
            if file.found_above:
                rest = [*re.findall("#.*", text), *(f"{key} = {each}" for key, each in own if shown(key, each) != each)]
                is_plain = not any(each.startswith("env.") or tokens.may_hold_secret(each) for each in rest)
                self.found_above[os.path.realpath(path)] = is_plain
        self.variables |= {name: value for name in names if (value := shown(name, self._environ[name])) is not None}

    def _expanded(self, value: str) -> tuple[str, list[str]]:
        """Fill in the variables that a value names. Also returns the values of those that are secrets."""
        secrets = []

        def filled(found: re.Match[str]) -> str:
            name = found[1] or found[3] or found[4]
            if tokens.is_secret_name(name) and self._environ.get(name):
                secrets.append(self._environ[name])
            return self._environ.get(name, found[0] if found[2] is None else found[2])

        return re.sub(_VARIABLE, filled, value) if "$" in value or "%" in value else value, secrets

    def _addresses(self, pattern: str, group: str, known: dict[str, str]) -> Iterator[str]:
        if pattern == "{}":
            yield group
        else:
            pattern = pattern.format(re.escape(_spelled(group)))
            yield from (
                self._expanded(value)[0] for key, value in known.items() if re.fullmatch(pattern, _spelled(key), re.I)
            )

    def _shown(self, tool: Tool, known: dict[str, str], is_trusted: bool, key: str, value: str) -> str | None:
        """Where a sandbox may have written the settings, they get no token sent, and no variable read."""
        if tokens.without_url_logins(key) != key:
            return None
        written_as = value
        value, secrets = self._expanded(value) if is_trusted and tool.expands else (value, [])
        for login in tool.logins:
            if found := re.fullmatch(login.key, key, re.I):
                addresses = self._addresses(login.address, found[1], known)
                to = [host for each in addresses for host in registries.hosts(each)]
                is_usable = is_trusted and to and value and not re.match(_UNSET_OR_ENCRYPTED, value)
                return self.registries.login(key, value, to[:1], login.base64) if is_usable else None
        if not re.fullmatch(tool.keep, key, re.I) or _is_secret(key, value):
            return None
        if value != written_as and "://" not in value:  # a variable is filled into an address, and nothing else
            return None
        if tool.netrc and is_trusted:
            for host in registries.hosts(value):
                self._netrc_hosts.setdefault(host.rpartition(":")[0], []).append(host)
        value = self.registries.addresses(key, value, is_trusted)
        for secret in (each for each in secrets if each in value):
            self.registries.lost += [host.rpartition(":")[0] for host in registries.hosts(value)]
            value = value.replace(secret, "")
        return folders.home() + value[1:] if value.startswith("~/") else value  # ~ may be another folder inside

    def add_netrc(self, path: str) -> None:
        """Carry the logins of the registries that have been seen, and of no other host."""
        if not self._netrc_hosts or not os.access(path, os.R_OK) or not self.read(path):
            return
        import netrc

        lines = []
        with suppress(netrc.NetrcParseError, ValueError):  # which the tools cannot read either
            for name, (user, _, password) in netrc.netrc(path).hosts.items():
                if to := list(dict.fromkeys(self._netrc_hosts.get(name, ()))):
                    user, password = (self.registries.placeholder("netrc", each or "", to) for each in (user, password))
                    lines.append(f"machine {name} login {user} password {password}\n")
        self.files |= {".netrc": "".join(lines).encode()} if lines else {}

    def add_aliases(self, inside: str, paths: list[str]) -> None:
        """Carry the aliases that stand alone on a line, under no condition."""
        lines = []
        for path in paths:
            with suppress(OSError):
                text = formats.decoded(self.read(path))
                lines += re.findall(_ALIAS, text) if "\nalias " in f"\n{text}" else []
        if kept := [f"{line}\n" for line in lines if not tokens.may_hold_secret(line)]:
            self.files[inside] = "".join(kept).encode()
