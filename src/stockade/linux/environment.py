"""The variables that a command starts with. Pure."""

from stockade.core.text import matching
from stockade.policy.model import Settings

_ESSENTIAL = ("TERM", "LANG")
DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
# These would send programs past the private HOME, to folders that they cannot use.
_IN_REAL_HOME = ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")


def build(
    settings: Settings, outer: dict[str, str], temp: str, home: str | None
) -> tuple[dict[str, str], dict[str, str]]:
    """All the variables, and those among them that do not come from the caller."""
    passed = {name for glob in (*_ESSENTIAL, *settings.passed) for name in matching(outer, glob)}
    if settings.inherit:
        passed |= outer.keys() - set(_IN_REAL_HOME if home else ())
    kept = {name: value for name, value in outer.items() if name in passed}
    forced: dict[str, str] = {name: temp for name in ("TMPDIR", "TMP", "TEMP") if name == "TMPDIR" or name in kept}
    forced |= ({"HOME": home} if home else {}) | dict(settings.variables)
    return {"PATH": DEFAULT_PATH} | kept | forced, forced
