"""Which git settings and hooks can start a program. A key that is not listed here is taken to be able to."""

import os
from collections.abc import Callable

from stockade.git import gitconfig
from stockade.git.gitconfig import Setting

_KEYS = {
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf eol "
    "safecrlf sparsecheckout sparsecheckoutcone quotepath abbrev untrackedcache commentchar whitespace splitindex "
    "sharedrepository",
    "extensions": "objectformat worktreeconfig refstorage relativeworktrees",
    "user": "name email useconfigonly",
    "author": "name email",
    "committer": "name email",
    "init": "defaultbranch",
    "branch": "autosetupmerge autosetuprebase sort",
    "branch.*": "merge rebase description vscode-merge-base gh-merge-base",
    "remote.*": "fetch push tagopt prune promisor partialclonefilter gh-resolved",
    "submodule": "active",
    "submodule.*": "active branch",
    "pull": "rebase ff",
    "push": "default autosetupremote followtags",
    "fetch": "prune",
    "merge": "ff conflictstyle",
    "rebase": "autosquash autostash updaterefs",
    "rerere": "enabled",
    "diff": "algorithm renames colormoved",
    "index": "version sparse",
    "gc": "auto",
    "maintenance": "auto",
    "color": "ui",
    "advice": "detachedhead",
    "receive": "denynonfastforwards",
    "lfs": "repositoryformatversion",
    "lfs.*": "access locksverify",
}
_MOST_SHOWN = 8
_SCHEMES = ("https", "http", "ssh", "git")
# Every hook in githooks(5) has a name that starts in one of these ways.
HOOK_NAMES = (
    *("pre-", "post-", "prepare-", "commit-msg", "applypatch-", "update", "proc-", "reference-", "push-"),
    *("sendemail-", "fsmonitor-", "p4-"),
)


def in_words(keys: list[str]) -> str:
    return ", ".join(keys[:_MOST_SHOWN]) + (" and more" if len(keys) > _MOST_SHOWN else "")


def is_listed(setting: Setting) -> bool:
    section, _, name = setting.pattern.rpartition(".")
    return name in _KEYS.get(section, "").split()


def is_inert(setting: Setting, folder: str, watchable: Callable[[str], bool]) -> bool:
    """Say whether a setting of a config in `folder` can start no program.

    It may name a path that is `watchable`: one where the guard can look as git would.
    """
    value = setting.value or ""
    if setting.key == "core.worktree":
        return watchable(os.path.join(folder, value))
    if setting.pattern == "submodule.*.update":
        return not value.startswith("!")
    if setting.pattern in gitconfig.REMOTES:
        if (path := gitconfig.local_path(value)) is None:  # `NAME::` and an unknown scheme start git-remote-NAME
            return value.partition("://")[0] in _SCHEMES if "://" in value else "::" not in value
        plain = "%" not in value and not (path.startswith("~") and not path.startswith("~/"))
        return plain and not os.path.normpath(gitconfig.path_of(path, folder)).startswith(("/proc/", "/dev/fd/"))
    return is_listed(setting) or (setting.key in ("commit.gpgsign", "tag.gpgsign") and value == "false")
