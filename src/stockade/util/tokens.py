"""Taking tokens out of settings that a sandbox may otherwise read. Patterns are compiled only if a text needs them."""

import re

_IN_URL = r"(?i)\b((?:https?|ftps?)://|[a-z][a-z0-9+]{0,20}://(?=[^/\s\"'@]*:))[^/\s\"']*@"
_IN_QUERY = r"(?i)([?&][\w-]*(?:token|key|secret|password|signature)=)[^&\s\"'\\$][^&\s\"'\\]*"
_AFTER_SCHEME = r"(?i)\b(authorization: *(?:basic|token) |bearer )[\w.~+/=-]{8,}"
_KNOWN_SHAPE = r"\b(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|npm_|pypi-|hf_|AIza|AKIA)[\w-]{16,}"
_SETTING = r"(?<![\w-])([\w-]++)(?:\[\])?[\"']?\s*(?:=|:\s)\s*(?=[\"']?(\S*))"
_VARIABLE = r"\$\{\w+(\?|:?-)?\}[\"',]*$"
_ENDINGS = (
    *("token", "secret", "password", "passwd", "passphrase", "credential", "credentials", "authorization", "cookie"),
    *("apikey", "accesskey", "secretkey", "privatekey", "authident", "extraheader", "smtppass"),
    *("_key", "_pat", "_pass", "_pwd", "_auth", "_dsn"),
)
_NAMES_A_VARIABLE = ("env_key",)
MOSTLY_SETTINGS = (".npmrc", ".yarnrc.yml")  # files that seldom hold a token, and without which an install goes wrong


def is_secret_name(name: str) -> bool:
    """Whether a setting or variable of this name holds a secret."""
    name = name.lower().replace("-", "_")
    return name.endswith(_ENDINGS) and name not in _NAMES_A_VARIABLE


def without_url_logins(text: str) -> str:
    """On the web the user's name goes too, since many hosts take a token in its place."""
    if "://" not in text:
        return text
    text = re.sub(_IN_URL, r"\1", text) if "@" in text else text
    return re.sub(_IN_QUERY, r"\1", text) if "?" in text else text


def without_tokens(text: str) -> str:
    """Free text, less whatever has the shape of a token."""
    return re.sub(_KNOWN_SHAPE, "", re.sub(_AFTER_SCHEME, r"\1", without_url_logins(text)))


def without_secret_lines(text: str) -> str:
    """A file of `name = value` or `name: value` lines, such as .npmrc, less those that hold a secret.

    A value that only names a variable stays.
    """

    def is_secret(line: str) -> bool:
        settings = re.findall(_SETTING, line)
        return any(
            (is_secret_name(name) or name == "key") and not re.match(_VARIABLE, value) for name, value in settings
        )

    return "".join(without_url_logins(line) for line in text.splitlines(keepends=True) if not is_secret(line))
