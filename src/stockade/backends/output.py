"""A command's output as the caller keeps it."""

GRACE = 0.25  # seconds for which a pipe is still read after the command's end. What it left may hold that for ever.


class Capture:
    """One stream. What comes after the first `cap` bytes is dropped."""

    def __init__(self, cap: int | None) -> None:
        self.data, self.truncated = bytearray(), False
        self._cap, self._closed = cap, False

    def add(self, data: bytes) -> None:
        if not self._closed:
            room = len(data) if self._cap is None else self._cap - len(self.data)
            self.data += data[:room]
            self.truncated |= len(data) > room

    def close(self) -> None:
        self._closed = True
