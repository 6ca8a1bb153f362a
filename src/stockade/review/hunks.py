"""The hunks of a unified diff. difflib alone takes minutes on a lock file, so it only fills the gaps between lines that
occur once on each side."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

_MOST_PAIRS = 1_000_000  # a wider gap is shown as replaced whole


def _unique_matches(a: list[bytes], b: list[bytes]) -> list[tuple[int, int]]:
    """Find the longest run of unique lines that are in the same order on both sides."""
    in_a, in_b, where = Counter(a), Counter(b), {line: j for j, line in enumerate(b)}
    ends: list[int] = []  # of the best run of each length
    previous: dict[int, tuple[int, int]] = {}
    for i, line in enumerate(a):
        if in_a[line] == in_b[line] == 1:
            j = where[line]
            length = bisect(ends, j)
            previous[j] = i, ends[length - 1] if length else -1
            ends[length : length + 1] = [j]
    run, j = [], ends[-1] if ends else -1
    while j >= 0:
        run.append((previous[j][0], j))
        j = previous[j][1]
    return run[::-1]


def _in_gap(a: list[bytes], b: list[bytes]) -> list[Match]:
    if len(a) * len(b) <= _MOST_PAIRS:
        return SequenceMatcher(None, a, b).get_matching_blocks()
    most = min(len(a), len(b))
    head = next((n for n in range(most) if a[n] != b[n]), most)
    tail = next((n for n in range(most - head) if a[-1 - n] != b[-1 - n]), most - head)
    return [Match(0, 0, head), Match(len(a) - tail, len(b) - tail, tail)]


class _Matcher(SequenceMatcher[bytes]):
    def __init__(self, a: list[bytes], b: list[bytes]) -> None:
        super().__init__(None, [], [])
        self._sides = a, b

    def get_matching_blocks(self) -> list[Match]:
        a, b = self._sides
        blocks = [Match(0, 0, 0)]
        i = j = 0
        for next_i, next_j in (*_unique_matches(a, b), (len(a), len(b))):
            gap = _in_gap(a[i:next_i], b[j:next_j]) if next_i > i and next_j > j else []
            for x, y, size in (*gap, Match(next_i - i, next_j - j, 1 if next_i < len(a) else 0)):
                if (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) == (i + x, j + y):
                    blocks[-1] = blocks[-1]._replace(size=blocks[-1].size + size)
                elif size:
                    blocks.append(Match(i + x, j + y, size))
            i, j = next_i + 1, next_j + 1
        return [*blocks, Match(len(a), len(b), 0)]


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def lines(a: list[bytes], b: list[bytes]) -> Iterator[bytes]:
    for group in _Matcher(a, b).get_grouped_opcodes():
        yield b"@@ -%s +%s @@\n" % (_range(group[0][1], group[-1][2]), _range(group[0][3], group[-1][4]))
        for tag, a1, a2, b1, b2 in group:
            yield from ((b" " if tag == "equal" else b"-") + line for line in a[a1:a2])
            yield from (b"+" + line for line in b[b1:b2] if tag != "equal")
