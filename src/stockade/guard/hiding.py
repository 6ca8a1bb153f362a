"""The part of a survey that finds what `hide` matches, at any depth."""

import os
from collections.abc import Callable, Iterator
from itertools import islice

from stockade.guard import scan, standins
from stockade.guard.scan import Scan
from stockade.plan.model import Hide
from stockade.policy.credentials import looks_secret
from stockade.policy.globs import Pattern, split
from stockade.policy.model import Rule
from stockade.util import debug
from stockade.util.errors import PolicyError, reason
from stockade.util.paths import Resolved, ancestors, inside, parent

_MOST_WATCHED = 64  # folders in which a secret may yet appear. Each takes one of the supervisor's descriptors.
_MOST_PACKAGES = 256
_MOST_ON_PATH = 200


class Hiding:
    def __init__(self, rules: tuple[Rule, ...], project: str | None, resolve: Callable[[Rule, str], Resolved]) -> None:
        self._rules: list[tuple[Rule, Pattern]] = []
        tops: dict[str, str] = {}
        for rule in rules:
            if rule.key == "hide":
                pattern = split(rule.path, project)
                if pattern.top not in tops:
                    tops[pattern.top] = resolve(rule, pattern.top).real
                self._rules.append((rule, pattern._replace(top=tops[pattern.top])))

    def globs(self, top: str) -> tuple[str, ...]:
        """Return the names to look for beneath `top`."""
        deep = (pattern.name for _, pattern in self._rules if pattern.folders and pattern.top == top)
        return tuple(dict.fromkeys(deep))

    def scans(self, known: list[Scan]) -> Iterator[Scan]:
        """Yield the scans that the patterns need.

        One of the user's own also holds in ignored folders, and so needs a scan of its own.
        """
        deep = [(rule, pattern.top) for rule, pattern in self._rules if pattern.folders and not rule.exception]
        for top, guessed in dict.fromkeys((top, rule.guess) for rule, top in deep):
            same = (each for each in known if each.top == top and guessed)
            yield next(same, None) or Scan(top, self.globs(top), everything=not guessed)

    def _of(self, folder: str, with_guesses: bool) -> tuple[Hide, list[Rule]]:
        applying = [
            (rule, pattern)
            for rule, pattern in self._rules
            if (with_guesses or not rule.guess or not pattern.folders)
            and inside(folder, pattern.top)
            and pattern.applies(folder[len(pattern.top.rstrip("/")) :].split("/")[1:])
        ]
        patterns = tuple((pattern.name, not rule.exception, rule.guess) for rule, pattern in applying)
        return Hide(folder, patterns), [rule for rule, _ in applying]

    def would_hide(self, path: str) -> bool:
        return bool(self._of(parent(path), with_guesses=True)[0].matches([os.path.basename(path)]))

    def folders(self, scans: list[Scan]) -> Iterator[tuple[Hide, list[tuple[Rule, str]], list[str]]]:
        """Yield the folders to watch, each with its matches and its templates.

        Those are all that have any, packages, and the shallowest.
        """
        shallow = {pattern.top: rule for rule, pattern in self._rules if not pattern.folders}
        names: dict[str, list[str]] = {}
        for each in scans:
            names |= {folder: sorted({*found, *names.get(folder, ())}) for folder, found in each.found.items()}
        listed = [each.memory["listed"] for each in scans if not each.everything]
        entered = (folder for each in scans for folder in each.memory["listed"] if folder in each.memory["entered"])
        packages = (folder for each in scans for folder in each.packages())
        watched = dict.fromkeys((*shallow, *islice(entered, _MOST_WATCHED), *islice(packages, _MOST_PACKAGES)))
        for folder in watched | names:
            hide, rules = self._of(folder, with_guesses=any(folder in each for each in listed))
            if any(hides for _, hides, _ in hide.patterns):
                there = _listing(folder, shallow[folder]) if folder in shallow else names.get(folder, [])
                matches, templates = hide.matches(there), hide.exceptions(there)
                if matches or templates or folder in watched:
                    found = [(rules[at], os.path.join(folder, name)) for name, at in matches.items()]
                    yield hide, found, [os.path.join(folder, name) for name in templates]


def _listing(folder: str, rule: Rule) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        if os.stat(next(filter(os.path.exists, (folder, *ancestors(folder))))).st_uid != os.geteuid():
            debug.passed_over(error)
            return []  # where nobody can look. But a sandbox can lock the user's own folder, and unlock it later.
        raise PolicyError(f"{rule.origin}: hide: cannot list {reason(error)}. Make it readable") from None


def is_secret(path: str, templates: list[str]) -> bool:
    """Say whether a file that a guess has matched is a secret. An empty one is about to be filled."""
    data = standins.content(path)
    return not data or not standins.holds_nothing_new(path, data, templates)


def on_path(folder: str) -> Iterator[str]:
    """Yield the secrets in a folder on PATH, which may lie beside its scripts."""
    for each, names in islice(scan.beneath(folder), _MOST_ON_PATH):
        yield from (f"{each}/{name}" for name in filter(looks_secret, names))
