"""What this machine can enforce, found by trying."""

import sys
from typing import Any

from stockade import backends
from stockade.util.errors import StockadeError


def capabilities() -> dict[str, Any]:
    """`stockade doctor --json`, as data. `tier` is the one that a run would use, or None if runs are refused."""
    try:
        found = backends.current().capabilities()
    except StockadeError as error:
        found = {"appcontainer": False, "isolation": "none", "tier": None, "tiers": {}, "enforces": {}}
        found["remedies"] = [str(error)]
    if backends.has(backends.Feature.WORKSPACES):
        from stockade.workspace.doctor import look

        found["workspaces"] = look()
    return {"platform": sys.platform, **found}
