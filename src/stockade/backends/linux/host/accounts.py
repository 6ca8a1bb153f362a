"""The user's own entries, where they come from a directory such as LDAP, which a sandbox cannot ask."""

import os

from stockade.backends.linux.spec import Accounts
from stockade.util.debug import suppress

_USERS, _GROUPS = "/etc/passwd", "/etc/group"


def _lacking(path: str, number: int) -> bytes | None:
    """Return the file's content, ending in a newline, if it has no entry with this id."""
    with suppress(OSError), open(path, "rb") as file:
        lines = file.read().splitlines()
        if all(line.split(b":")[2:3] != [b"%d" % number] for line in lines):
            return b"".join(line + b"\n" for line in lines)
    return None


def _line(*fields: object) -> bytes:
    return os.fsencode(":".join(str(each).replace(":", " ").replace("\n", " ") for each in fields) + "\n")


def find() -> Accounts:
    """Return each file with the user's entry added, or nothing where it needs none."""
    users, groups = _lacking(_USERS, os.geteuid()), _lacking(_GROUPS, os.getegid())
    found = Accounts()
    if users is not None:
        import pwd

        with suppress(KeyError):
            name, _, *rest = pwd.getpwuid(os.geteuid())
            found = found._replace(users=users + _line(name, "x", *rest))
    if groups is not None:
        import grp

        with suppress(KeyError):
            found = found._replace(groups=groups + _line(grp.getgrgid(os.getegid()).gr_name, "x", os.getegid(), ""))
    return found


def files(accounts: Accounts) -> dict[str, bytes]:
    """Return those that need an entry, by their real paths."""
    return {os.path.realpath(path): text for path, text in zip((_USERS, _GROUPS), accounts, strict=True) if text}
