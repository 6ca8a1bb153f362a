"""What shows in place of a toolchain's own settings, if they hold a secret."""

import re

from stockade.home.tools import formats
from stockade.system import files
from stockade.util import tokens

_MAX_FILE = 1 << 20
_IN_XML = r"(?s)<(password|passphrase|httpHeaders|[\w.-]*(?i:token|secret|password|key))>(?!\$\{).*?</\1>"
_IN_MISE = r"(?i)\b(env|vars|tasks|hooks)\b|token|secret|password|://\S*@"


def without_secrets(path: str) -> bytes | None:
    """Return a file without its secrets, or None if it has none."""
    try:
        text = formats.decoded(files.read(path, _MAX_FILE))
    except OSError:
        return None
    if path.endswith("mise.toml"):
        return b"" if re.search(_IN_MISE, text) else None
    if path.endswith(".xml"):
        text = re.sub(r"(?s)<!--.*?-->", "", text)  # Maven's own has examples
        kept = tokens.without_tokens(re.sub(_IN_XML, "", text))
    elif path.endswith(("npmrc", ".conf")):
        kept = tokens.without_tokens(tokens.without_secret_lines(text))
    else:
        kept = "{}" * text.startswith("{") if tokens.may_hold_secret(text) else text
    return None if kept == text else kept.encode()
