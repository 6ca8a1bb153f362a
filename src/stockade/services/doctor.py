"""What this machine can enforce, found by trying."""

import sys
from typing import Any

from stockade.util.errors import StockadeError


def capabilities() -> dict[str, Any]:
    """`stockade doctor --json`, as data. `tier` is the one that a run would use, or None if runs are refused."""
    try:
        if sys.platform == "win32":
            from stockade.backends.windows import doctor
        else:
            from stockade import backends  # noqa: F401 (it refuses any other platform)
            from stockade.backends.linux.host import doctor as doctor

        found = doctor.capabilities()
    except StockadeError as error:
        found = {"appcontainer": False, "isolation": "none", "tier": None, "tiers": {}, "enforces": {}}
        found["remedies"] = [str(error)]
    if sys.platform == "linux":
        from stockade.workspace.doctor import look

        found["workspaces"] = look()
    return {"platform": sys.platform, **found}
