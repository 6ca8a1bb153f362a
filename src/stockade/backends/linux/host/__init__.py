"""Runs in the caller, unconfined: looks at the machine, and starts the supervisor."""
