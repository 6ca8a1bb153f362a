"""`verify`: real probes behind the wall, each beside an unconfined control."""

import sys

if sys.platform == "win32":
    from stockade.services.verify.windows import verify
else:
    from stockade.services.verify.linux import verify

__all__ = ["verify"]
