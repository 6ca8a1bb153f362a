"""What workspaces lack on this machine."""

from typing import Any

from stockade.util.errors import StockadeError
from stockade.workspace import programs
from stockade.workspace.backends import cpu
from stockade.workspace.imaging import debian


def look() -> dict[str, Any]:
    missing = {name: programs.remedy(name) for name in programs.NEEDED if not programs.locate(name)}
    found: dict[str, Any] = {"accel": None, "nested": False, "missing": missing, "notes": []}
    try:
        host = cpu.look()
        found |= {"accel": host.accel, "nested": host.can_nest}
        if host.reason:
            found["notes"].append(f"guests are emulated, and slow: {host.reason}")
    except StockadeError as error:
        found["notes"].append(str(error))
    found["notes"] += filter(None, [debian.lacks_ids()])
    return found
