"""Showing text that a sandboxed command may have chosen."""


def printable(text: str) -> str:
    """Spell out control characters, so that the text cannot drive a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def word(text: str) -> str:
    """The text as one shell word, for a flag or command that the user may paste."""
    import shlex

    return shlex.quote(printable(text))
