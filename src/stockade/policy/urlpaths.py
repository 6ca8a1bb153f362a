"""The path of a URL: its one normal form, and the patterns that match it. Pure."""

import re
import unicodedata
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote

_ESCAPE = r"%[0-9a-fA-F]{2}"
# Servers disagree on these, or decode them and then parse the path again.
_AMBIGUOUS = r"[\x00-\x1f\x7f\\;?#]|%[0-9a-fA-F]{2}|%[uU][0-9a-fA-F]{4}"


def _unreserved(escape: re.Match[str]) -> str:
    plain = chr(int(escape[0][1:], 16))
    return plain if plain.isascii() and (plain.isalnum() or plain in "-._~") else escape[0]


def normal(path: str) -> str | None:
    """Decode what needs no escape, and remove dot segments and empty ones. None if servers may differ even then."""
    if not path.startswith("/") or "%" in re.sub(_ESCAPE, "", path):
        return None
    names, kept = re.sub(_ESCAPE, _unreserved, path).split("/"), list[str]()
    for name in names:
        if name == "..":
            del kept[-1:]
        elif name not in ("", "."):
            kept.append(name)
    found = "/" + "/".join(kept) + ("/" if kept and names[-1] in ("", ".", "..") else "")
    try:
        decoded = unicodedata.normalize("NFKC", unquote(found, errors="strict"))
    except UnicodeDecodeError:
        return None
    hides_dots = any("." in name and not name.strip(". ") for name in decoded.split("/"))
    return None if hides_dots or "//" in decoded or re.search(_AMBIGUOUS, decoded) else found


def spelled(path: str, wildcards: bool = False) -> str:
    """Write a normal path as it is compared. npm's `@scope%2Fname` is the same as `@scope/name`."""
    quoted = quote(path, safe="/%!$&'()+,=:@" + "*" * wildcards)
    return re.sub(r"/(?:@|%40)([\w.~*-]+)%2F", r"/@\1/", re.sub(_ESCAPE, lambda escape: escape[0].upper(), quoted))


def pattern(text: str) -> str:
    """Check a rule's path, and return it as it is compared."""
    if "?" in text or "#" in text:
        raise ValueError("a rule sees no query string or fragment. End it before the ? or #")
    if "**" in text:
        raise ValueError("write one *. At the end it spans any number of segments, and elsewhere stays within one")
    if (found := normal(text)) is None or found != re.sub(_ESCAPE, _unreserved, text):
        raise ValueError("a path must hold no . or .. segment, //, backslash, semicolon or stray %")
    return spelled(found, wildcards=True)


def _fits(glob: str, path: str) -> bool:
    globs = glob.split("/")
    names = path.split("/", len(globs) - 1 if glob.endswith("*") else -1)
    return len(names) == len(globs) and all(map(fnmatchcase, names, globs))


def matches(glob: str, path: str) -> bool:
    """Say whether it matches, whether or not the server takes %2F for a slash. `path` may be a narrower pattern."""
    return _fits(glob, path) and _fits(glob.replace("%2F", "/"), path.replace("%2F", "/"))
