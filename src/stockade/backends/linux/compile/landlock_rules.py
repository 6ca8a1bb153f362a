"""From rules to the rights on each path, and to the Landlock rules that give exactly those. Pure.

Landlock rules only add, down the tree. There are two ways to take a right away again. Where nothing above is
writable, the folders on the way keep the right back and give it to their other entries. The namespaces tier can also
mount over the path.
"""

import os
from typing import NamedTuple

from stockade.backends.linux.host.survey import OWN_GUARD, POLICY_GUARD, ResolvedRule
from stockade.plan.model import (
    ALL,
    APPEND,
    CHANGE,
    CONNECT,
    DELETE,
    EXECUTE,
    GIT_GUARD,
    LIST,
    READ,
    VIEW,
    WRITE,
    Gap,
    PathRights,
)
from stockade.util.paths import ancestors, nearest, parent
from stockade.util.text import word

# Linux cannot run a file that it may not read, so `execute` has to give both.
GIVES = {
    "read": VIEW,
    "write": WRITE | APPEND,
    "execute": EXECUTE | READ,
    "append": APPEND,
    "delete": DELETE,
    "all": ALL,
    "sockets": CONNECT,
}
_EVERYTHING = ALL | CONNECT
_LEAVES = {"deny": 0, "readonly": _EVERYTHING & ~CHANGE, "guard": _EVERYTHING & ~CHANGE}
_MODIFY = WRITE | DELETE
_NO_WARNING = (GIT_GUARD, POLICY_GUARD, OWN_GUARD)  # two are watched instead, and the plan warns of the last


class _State(NamedTuple):
    rights: int = 0
    ceiling: int = _EVERYTHING  # what the restrictions above leave for grants below
    writable: bool = False  # here, or anywhere above


def in_order(paths: "dict[str, object] | set[str]") -> list[str]:
    """Each folder before what it holds."""
    return sorted(paths, key=lambda path: path.split("/"))


class LinuxResolver:
    def __init__(self, found: tuple[ResolvedRule, ...], namespaces: bool) -> None:
        self.namespaces = namespaces
        self.by_path: dict[str, PathRights] = {}
        self.covers: dict[str, str] = {}  # path: mask, readonly or pin
        self.withheld: dict[str, int] = {}  # folder: the rights that its entries get one by one
        self.lifted: list[ResolvedRule] = []
        self.gaps: list[Gap] = []
        self.warnings: list[str] = []
        self._states: dict[str, _State] = {}
        rules_at: dict[str, list[ResolvedRule]] = {}
        for each in found:
            rules_at.setdefault(each.real, []).append(each)
        for path in in_order(set(rules_at)):
            self._settle(path, rules_at[path])

    def rights(self, path: str) -> int:
        return self._state(path).rights

    def _state(self, path: str) -> _State:
        known = nearest(path, self._states)
        return self._states[known] if known else _State()

    def _leaves(self, cut: ResolvedRule, grants: list[ResolvedRule], above: int) -> int:
        if cut.key != "hide":
            return _LEAVES[cut.key]
        # By the entry that the grant names, so that a planted link to a hidden file lifts nothing.
        left = 0
        for grant in grants:
            if not grant.implicit and grant.place in (cut.place, cut.real):
                left |= ALL if grant.key == "write" and above & WRITE else GIVES[grant.key]
        if left:
            self.lifted.append(cut)
        return left

    def _settle(self, path: str, rules: list[ResolvedRule]) -> None:
        above = self._state(parent(path)) if path != "/" else _State()
        kind = rules[0].kind
        grants = [rule for rule in rules if rule.key in GIVES]
        cuts = [rule for rule in rules if rule.key not in GIVES]
        own, ceiling, inherited = 0, above.ceiling, above.rights
        for grant in grants:
            own |= self._usable(grant, above.rights)
        for cut in cuts:
            if cut.key == "fence":
                inherited = 0
            else:
                left = self._leaves(cut, grants, above.rights)
                ceiling, inherited = ceiling & left, inherited & left
        rights = inherited | (own & ceiling)
        if rights & APPEND and not rights & WRITE:
            rights = self._append_only(path, rules[0], rights)
        if cuts:
            cut = min(cuts, key=lambda rule: (rule.implicit, rule.key == "readonly"))
            if above.rights & ~rights and not self._take(path, cut, above, rights):
                rights |= above.rights
            if self.namespaces:  # so that the next run finds the same file behind this name
                links = [link for each in cuts for link, _ in each.links if self.rights(parent(link)) & _MODIFY]
                self.covers.update(dict.fromkeys(links, "pin"))
        if own and not rights and not (named := min(grants, key=lambda rule: rule.implicit)).implicit:
            self.warnings.append(f"{named.key} {path} ({named.origin}) grants nothing, as a restriction covers it")
        self._states[path] = _State(rights, ceiling, above.writable or bool(rights & _MODIFY))
        shown = min(rules, key=lambda rule: (rule.implicit, rule.key in GIVES))
        self.by_path[path] = PathRights(rights, kind, shown.origin, shown.implicit)

    def _usable(self, grant: ResolvedRule, above: int) -> int:
        """The rights of a grant that Linux can give on this kind of path."""
        rule = f"{grant.key} {grant.real}"
        if grant.key == "delete" and grant.kind != "folder" and not above & DELETE:
            remedy = f"--delete {word(parent(grant.real))}"
            self.gaps.append(Gap(rule, "Linux grants deleting for a whole folder, not for one file", remedy))
            return 0
        if grant.key == "append" and grant.kind != "file" and not above & WRITE:
            self.gaps.append(Gap(rule, "append holds for an existing file only", f"--write {word(grant.real)}"))
            return 0
        return GIVES[grant.key]

    def _append_only(self, path: str, rule: ResolvedRule, rights: int) -> int:
        if rule.kind != "file":  # a hidden folder, lifted by append alone
            return rights & ~APPEND
        if not self.namespaces:
            self.gaps.append(
                Gap(f"append {path}", "the landlock tier cannot tell it from writing", f"--write {word(path)}", True)
            )
            return rights & ~APPEND
        if rights & READ:
            self.warnings.append(f"{path} cannot be read: inside, a file granted for append is a pipe")
        return APPEND

    def _take(self, path: str, cut: ResolvedRule, above: _State, rights: int) -> bool:
        """Bring `path` down from the rights of its folder to `rights`, if that can be done."""
        lost = above.rights & ~rights
        folder = cut.kind in ("folder", "absent")
        masked = self.namespaces and not rights
        if masked:
            self.covers[path] = "mask"
        # Our own fences make do with a mask: the folder around them, such as /etc, then stays whole as it changes.
        if not above.writable and not (masked and cut.implicit):
            # Unlike a mask, this still holds when the host replaces the file. Listing a folder shows the folders in it.
            names_matter = folder and not masked and not cut.implicit
            for each in ancestors(path):
                if bits := self.rights(each) & lost & (_EVERYTHING if names_matter else ~LIST):
                    self.withheld[each] = self.withheld.get(each, 0) | bits
            return True
        if masked and cut.kind == "absent" and not cut.implicit and above.rights & WRITE:
            self.warnings.append(f"{path} does not exist, so the command can create it. It is denied from then on")
        if masked or (self.namespaces and rights == APPEND):
            return True
        only_changes = not lost & ~CHANGE & (_EVERYTHING if folder else ~LIST)
        if self.namespaces and only_changes and (not rights & CHANGE or (not folder and rights & WRITE)):
            self.covers[path] = "pin" if rights & CHANGE else "readonly"
            return True
        self._cannot(path, cut, only_changes)
        return False

    def _cannot(self, path: str, cut: ResolvedRule, only_changes: bool) -> None:
        if cut.implicit:
            if path != "/dev" and cut.origin not in _NO_WARNING:
                self.warnings.append(f"{cut.origin}: open to this run, which may affect others: {path}")
        elif self.namespaces:
            remedy = f"--read {word(path)}" if cut.key == "hide" else ""
            self.gaps.append(
                Gap(f"{cut.key} {path}", "Linux cannot take just these rights away in a writable tree", remedy)
            )
        elif cut in self.lifted and only_changes:
            self.warnings.append(f"{path} is writable as well: the landlock tier cannot protect it in a writable tree")
        else:
            cause = "the landlock tier cannot take rights away inside a writable tree"
            self.gaps.append(Gap(f"{cut.key} {path}", cause, f"--read {word(path)}" * (cut.key == "hide"), True))

    def landlock_rules(self, listings: dict[str, list[str]]) -> tuple[dict[str, int], dict[str, int]]:
        """The rules for the zones, and those for the entries of folders that withhold a right."""
        rules = {
            path: path_rights.rights & ~self.withheld.get(path, 0)
            for path, path_rights in self.by_path.items()
            if path_rights.kind != "absent"
        }
        siblings = {}
        for folder, bits in self.withheld.items():
            for name in listings.get(folder, ()):
                if (path := os.path.join(folder, name)) not in self.by_path:
                    siblings[path] = bits & ~self.withheld.get(path, 0)
        return {path: bits for path, bits in rules.items() if bits}, {
            path: bits for path, bits in siblings.items() if bits
        }
