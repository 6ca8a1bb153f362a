"""From rules to the rights on each path, and to the Landlock rules that give exactly those. Pure.

Landlock rules only add, down the tree. There are two ways to take a right away again. Where nothing above is
writable, the folders on the way keep the right back and give it to their other entries. The namespaces tier can also
mount over the path.
"""

import os
from collections.abc import Iterable

from stockade.backends.linux.spec import Overmount
from stockade.plan.model import APPEND, CHANGE, DELETE, LIST, READ, WRITE, BuiltIn, Gap, ResolvedRule
from stockade.plan.rights import EVERYTHING, GIVES, Level, Resolver, named_first
from stockade.util.paths import ancestors, parent
from stockade.util.text import word

_NO_WARNING = (BuiltIn.GIT_GUARD, BuiltIn.POLICY_GUARD, BuiltIn.OWN_GUARD)  # two are checked, and one has its own


class LinuxResolver(Resolver):
    gives = GIVES | {"execute": GIVES["execute"] | READ}  # Linux cannot run a file that it may not read

    def __init__(self, rules: Iterable[ResolvedRule], namespaces: bool) -> None:
        super().__init__()
        self.namespaces = namespaces
        self.overmounts: dict[str, Overmount] = {}
        self.withheld: dict[str, int] = {}  # folder: the rights that its entries get one by one
        self.resolve(rules)

    def usable(self, grant: ResolvedRule, above: Level) -> int:
        rule = f"{grant.key} {grant.real}"
        if grant.key == "delete" and grant.kind != "folder" and not above.rights & DELETE:
            remedy = f"--delete {word(parent(grant.real))}"
            self.gaps.append(Gap(rule, "Linux grants deleting for a whole folder, not for one file", remedy))
            return 0
        if grant.key == "append" and grant.kind != "file" and not above.rights & WRITE:
            self.gaps.append(Gap(rule, "append holds for an existing file only", f"--write {word(grant.real)}"))
            return 0
        return self.gives[grant.key]

    def enforce(self, rules: list[ResolvedRule], above: Level, wanted: Level) -> int:
        path, rights = rules[0].real, wanted.rights
        if rights & APPEND and not rights & WRITE:
            rights = self._append_only(path, rules[0], rights)
        if cuts := [rule for rule in rules if rule.key not in GIVES]:
            if above.rights & ~rights and not self._take(path, named_first(cuts), above, rights):
                rights |= above.rights
            if self.namespaces:  # so that the next run finds the same file behind this name
                links = (link for cut in cuts for link, _ in cut.links)
                self.overmounts |= {
                    link: Overmount.PIN for link in links if self.rights(parent(link)) & (WRITE | DELETE)
                }
        return rights

    def _append_only(self, path: str, rule: ResolvedRule, rights: int) -> int:
        if rule.kind != "file":  # a hidden folder, lifted by append alone
            return rights & ~APPEND
        if not self.namespaces:
            cause = "the landlock tier cannot tell it from writing"
            self.gaps.append(Gap(f"append {path}", cause, f"--write {word(path)}", by_tier=True))
            return rights & ~APPEND
        if rights & READ:
            self.warnings.append(f"{path} cannot be read: inside, a file granted for append is a pipe")
        return APPEND

    def _take(self, path: str, cut: ResolvedRule, above: Level, rights: int) -> bool:
        """Bring `path` down from the rights of its folder to `rights`, if that can be done."""
        lost = above.rights & ~rights
        folder = cut.kind in ("folder", "absent")
        masked = self.namespaces and not rights
        if masked:
            self.overmounts[path] = Overmount.MASK
        # Our own fences make do with a mask: the folder around them, such as /etc, then stays whole as it changes.
        if not above.writable and not (masked and cut.implicit):
            # Unlike a mask, this still holds when the host replaces the file. Listing a folder shows the folders in it.
            names_matter = folder and not masked and not cut.implicit
            for each in ancestors(path):
                if bits := self.rights(each) & lost & (EVERYTHING if names_matter else ~LIST):
                    self.withheld[each] = self.withheld.get(each, 0) | bits
            return True
        if masked and cut.kind == "absent" and not cut.implicit and above.rights & WRITE:
            self.warnings.append(f"{path} does not exist, so the command can create it. It is denied from then on")
        if masked or (self.namespaces and rights == APPEND):
            return True
        only_changes = not lost & ~CHANGE & (EVERYTHING if folder else ~LIST)
        if self.namespaces and only_changes and (not rights & CHANGE or (not folder and rights & WRITE)):
            self.overmounts[path] = Overmount.PIN if rights & CHANGE else Overmount.READONLY
            return True
        self._cannot(path, cut, only_changes)
        return False

    def _cannot(self, path: str, cut: ResolvedRule, only_changes: bool) -> None:
        rule, remedy = f"{cut.key} {path}", f"--read {word(path)}" if cut.key == "hide" else ""
        if cut.implicit:
            if path != "/dev" and not any(cut.origin is each for each in _NO_WARNING):
                self.warnings.append(f"{cut.origin}: open to this run, which may affect others: {path}")
        elif self.namespaces:
            self.gaps.append(Gap(rule, "Linux cannot take just these rights away in a writable tree", remedy))
        elif cut in self.lifted and only_changes:
            self.warnings.append(f"{path} is writable as well: the landlock tier cannot protect it in a writable tree")
        else:
            cause = "the landlock tier cannot take rights away inside a writable tree"
            self.gaps.append(Gap(rule, cause, remedy, by_tier=True))

    def landlock_rules(self, listings: dict[str, list[str]]) -> tuple[dict[str, int], dict[str, int]]:
        """Return the rules for the policy's paths, and those for the entries of folders that withhold a right."""
        rules = {
            path: path_rights.rights & ~self.withheld.get(path, 0)
            for path, path_rights in self.by_path.items()
            if path_rights.rule.kind != "absent"
        }
        siblings = {}
        for folder, bits in self.withheld.items():
            for name in listings.get(folder, ()):
                if (path := os.path.join(folder, name)) not in self.by_path:
                    siblings[path] = bits & ~self.withheld.get(path, 0)
        rules = {path: bits for path, bits in rules.items() if bits}
        return rules, {path: bits for path, bits in siblings.items() if bits}
