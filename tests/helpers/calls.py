"""What the tests of the library share."""

import os

TEXT = {"capture_output": True, "text": True}


def mark():
    return f"600.{int.from_bytes(os.urandom(4))}"
