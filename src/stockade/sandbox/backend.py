"""This platform's backend. Both have the same names, and the library and the command line use no others."""

import sys

if sys.platform == "win32":
    from stockade.windows.ledger import repair
    from stockade.windows.process import Command
    from stockade.windows.session import Session, preview
    from stockade.windows.survey import survey
else:
    # The session first: it refuses any other platform.
    from stockade.sandbox.session import Session  # isort: skip
    from stockade.changes.ledger import repair
    from stockade.linux.launch import Command
    from stockade.linux.survey import survey
    from stockade.sandbox.tiers import preview

__all__ = ["Command", "Session", "preview", "repair", "survey"]
