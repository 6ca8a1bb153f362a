"""Stockade's own failures. Each message names the cause and the remedy."""


class StockadeError(Exception):
    """Stockade refused or failed."""


class PolicyError(StockadeError):
    """The policy is malformed, or names something that it may not."""


class EnforcementError(StockadeError):
    """This machine cannot enforce the policy, so the command was not started."""


def reason(error: BaseException) -> str:
    """An error as a phrase, without Python's `[Errno 2]`."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return (isinstance(error, (StockadeError, OSError)) and str(error)) or repr(error)
