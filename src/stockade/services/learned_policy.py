"""The policy file that `learn` is writing. Each try runs under the very text that would be saved."""

import argparse
import os
import stat

from stockade.cli import options
from stockade.cli.console import say
from stockade.plan.links import hostile_trees, refuse_planted
from stockade.policy import flags, toml
from stockade.policy.amend import Addition, amend, portable
from stockade.policy.model import Settings
from stockade.policy.policy import build, default_profile
from stockade.policy.show import toml_item
from stockade.system import files
from stockade.util.errors import PolicyError, StockadeError, reason
from stockade.util.paths import parent, resolve
from stockade.util.text import printable, word


class Draft:
    def __init__(self, parsed: argparse.Namespace, command: list[str]) -> None:
        options.repair()
        self._name = parsed.output or parsed.config or "stockade.toml"
        found = resolve(os.path.abspath(self._name))
        self._path, self._mode = found.real, stat.S_IFREG | (0o600 if parsed.env else 0o644)
        given = build(keywords=options.keywords(parsed))
        self._project = given.project
        refuse_planted("-o", found, hostile_trees(given), "write to")
        if found.kind == "absent" and self._name != parsed.config:
            self._text = self._beginning(parsed, command)
        else:
            self._text = self._existing(parsed, bool(found.links and found.links[-1][0] == os.path.abspath(self._name)))
        if not os.access(parent(self._path), os.W_OK):
            raise StockadeError(f"cannot write {self._name}. Name a file in a writable folder with -o")
        self._flags: list[Addition] = []
        for keyword, value in options.keywords(parsed).items():
            value = flags.absolute(keyword, value, given, lambda path: portable(os.path.normpath(path), given.project))
            flags.check_storable(keyword, value)
            self._flags.append(Addition(keyword, value))

    def _beginning(self, parsed: argparse.Namespace, command: list[str]) -> str:
        if parsed.profile and (parsed.config or parsed.string):
            raise StockadeError("a policy extends one other. Put `extends` into the file or text, and leave out -p")
        base = parsed.profile or default_profile(command)
        if parsed.config:
            base = os.path.join(".", os.path.relpath(os.path.realpath(parsed.config), parent(self._path)))
        heading = f"# What this needs: {' '.join(map(word, command))[:200]}\n"
        flags.check_storable("string" if parsed.string else "config", parsed.string or base)
        if parsed.string is not None:
            build(text=parsed.string)
            return f"{heading}{parsed.string}\n"
        return f"{heading}extends = {toml_item(base).as_string()}\n"

    def _existing(self, parsed: argparse.Namespace, is_link: bool) -> str:
        if not (parsed.output or parsed.config):  # a sandbox may have written it
            raise StockadeError(f"{self._name} exists. To build on it, name it with -c; else name a new file with -o")
        if is_link:
            raise StockadeError(f"{self._name} is a link. If you mean its target, name {word(self._path)}")
        if parsed.profile or parsed.string or os.path.realpath(parsed.config or self._path) != self._path:
            raise StockadeError(f"{self._name} exists, and so is the policy to build on. Leave out -p, -c and -s")
        build(file=self._name)
        self._mode = os.stat(self._path).st_mode
        return ""  # it is read for each try, as the user may edit it meanwhile

    def _amended(self, additions: list[Addition]) -> str:
        def short(text: str) -> str:
            return " ".join(portable(part, self._project) for part in text.split(" ", 2))

        shortened = [
            Addition(keyword, portable(value, self._project) if isinstance(value, str) else value, short(comment))
            for keyword, value, comment in additions
        ]
        return amend(self._text or self._current(), self._flags + shortened)

    def _current(self) -> str:
        try:
            text = toml.decode(files.read(self._path, toml.MAX_BYTES + 1))
        except ValueError as error:
            raise PolicyError(f"{self._name}: {error}. Mend it") from None
        build(text=text, saved_as=self._path)  # tomlkit has no bounds of its own
        return text

    def settings(self, additions: list[Addition]) -> Settings:
        return build(text=self._amended(additions), saved_as=self._path)

    def save(self, additions: list[Addition]) -> None:
        try:
            files.put(self._path, self._mode, self._amended(additions).encode(errors="surrogateescape"))
        except OSError as error:
            raise StockadeError(f"cannot write {self._name}: {reason(error)}. Name another file with -o") from None
        say(printable(f"the command works. Wrote {self._name}; use it: stockade run -c {word(self._name)} -- COMMAND"))
