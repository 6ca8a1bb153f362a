"""This platform's backend. Both have the same names, and the library and the command line use no others."""

import sys

if sys.platform == "win32":
    from stockade.backends.windows.journal import repair
    from stockade.backends.windows.process import Command
    from stockade.backends.windows.session import Session, preview
    from stockade.backends.windows.survey import survey
else:
    # The session first: it refuses any other platform.
    from stockade.runtime.session import Session  # isort: skip
    from stockade.backends.linux.host.launch import Command
    from stockade.backends.linux.host.survey import survey
    from stockade.backends.linux.host.tiers import preview
    from stockade.guard.baselines import repair

__all__ = ["Command", "Session", "preview", "repair", "survey"]
