"""curl, through the proxy and past it."""

import pytest

CURL = "curl", "-sS", "--fail-with-body", "--max-time", "20"
NO_VARIABLES = (
    "env",
    *(f"-u{name}" for scheme in ("http", "https") for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")),
)
both_ways = pytest.mark.parametrize("way", [("env",), NO_VARIABLES], ids=["proxy variables", "none"])
