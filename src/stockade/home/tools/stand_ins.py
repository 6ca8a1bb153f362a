"""What shows in place of a toolchain's own settings, if they hold a secret."""

import os
import re

from stockade.home.tools import formats
from stockade.system import files
from stockade.util import tokens

_MAX_FILE = 1 << 20
_ENDINGS = "token|secret|pass|password|passphrase|pwd|login|auth|credentials?|key"
_IN_XML = rf"(?s)<(httpHeaders|[\w.-]*(?i:{_ENDINGS}))>(?!\$\{{).*?</\1>"
# In the comments of the file that comes with Maven.
_EXAMPLES = r"<(\w+)>(repopwd|proxypass|/path/to/private/key|optional; leave empty if not used\.)</\1>"
_IN_MISE = r"(?i)\b(env|vars|tasks|hooks)\b|token|secret|password|://\S*@"


def without_secrets(path: str) -> bytes | None:
    """Return a file without its secrets, or None if it has none."""
    try:
        text = formats.decoded(files.read(path, _MAX_FILE))
    except OSError:
        return None
    name = os.path.basename(path)
    if name == ".npmrc":  # npm reads none in an installation
        return b""
    if name.endswith(".toml"):
        return b"" if re.search(_IN_MISE, text) else None
    if ".xml" in name:
        text = re.sub(_EXAMPLES, "", text)
        if tokens.without_tokens(re.sub(_IN_XML, "", text)) == text:
            return None
        return tokens.without_tokens(re.sub(_IN_XML, "", re.sub(r"(?s)<!--.*?-->", "", text))).encode()
    # A package's own script has checksums and the like, which would pass for secrets.
    if name.endswith(("npmrc", ".conf", "config", "history", "condarc", ".sh")) and not name.startswith("env"):
        kept = re.sub(r"/t/[\w-]{12,}/", "/", tokens.without_tokens(tokens.without_secret_lines(text)))
    else:
        kept = "{}" * text.startswith("{") if tokens.may_hold_secret(text) else text
    return None if kept == text else kept.encode()
