"""/etc/hosts. A program that finds a name there asks no DNS, and dials the address."""

from stockade.policy.hosts import canonical
from stockade.util.debug import suppress

_MOST = 100  # from each end: a list of blocked sites would not fit into a variable


def lines(path: str) -> list[list[str]]:
    """Return the words of each line of one of the resolver's files."""
    with suppress(OSError), open(path, encoding="latin-1") as file:
        rows = (line.partition("#")[0].split() for line in file)
        return [words for words in rows if words]
    return []


def _canonical(names: list[str]) -> list[str]:
    found = []
    for name in names:
        with suppress(ValueError):
            found.append(canonical(name))
    return found


def names_of(address: str) -> list[str]:
    rows = (names for first, *names in lines("/etc/hosts") if _canonical([first]) == [address])
    return [name for names in rows for name in _canonical(names)]


def loopback_names() -> tuple[str, ...]:
    """List the names that lead to the loopback. A program must dial those itself, to find a server inside."""
    rows = (names for first, *names in lines("/etc/hosts") if first.startswith("127.") or first == "::1")
    names = [name for names in rows for name in names]
    return tuple(dict.fromkeys(_canonical(names[:_MOST] + names[-_MOST:])))
