"""The exit statuses that are Stockade's own. They follow `timeout` and the shell."""

TIMED_OUT = 124
REFUSED = 125
CANNOT_EXECUTE = 126
NOT_FOUND = 127
SIGNALLED = 128  # plus the signal's number
INTERRUPTED = SIGNALLED + 2  # SIGINT
BROKEN_PIPE = SIGNALLED + 13  # SIGPIPE, which Windows lacks
