"""Stockade's own words, which go to stderr."""

import os
from contextlib import suppress

from stockade.core.text import printable

TIMED_OUT, REFUSED, CANNOT_EXECUTE, NOT_FOUND = 124, 125, 126, 127


def say(message: str) -> None:
    text = "stockade: " + "".join(f"{printable(line)}\n" for line in message.split("\n"))
    with suppress(OSError):  # a closed stderr is no reason to stop the command
        os.write(2, text.encode())
