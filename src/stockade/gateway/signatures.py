"""Requests that a program signs itself. One that it signs with a placeholder cannot be mended on the way. Pure."""

import re
from collections.abc import Sequence

from stockade.gateway import secrets, web
from stockade.gateway.config import Swap
from stockade.gateway.rules import WEB_PORTS
from stockade.policy.hosts import Pattern

REJECTIONS = (400, 401, 403)
# What shows a signature, in a line of the form `name: value` or in the request's target.
_SIGNED = (
    rb"^authorization: \S*hmac",  # AWS SigV4, Google Cloud Storage, Tencent, Alibaba
    rb"^authorization: (aws|oss|sharedkey|sharedkeylite|hawk|digest|signature) ",
    rb"^authorization: bearer eyJhbGciOiJIU",  # a JSON Web Token that starts {"alg":"HS
    rb"^authorization: .*signature=",  # OAuth 1
    rb"^[\w-]*(signature|-sign):",  # RFC 9421, and many single services
    rb"^/\S*[?&]([\w-]*signature|sig)=",  # a signed URL
)


def spoilt_by(request: web.Head, swaps: Sequence[Swap]) -> list[str]:
    """Name the secrets that its signature may depend on: all but those that it sends in a header that is not signed."""
    headers = request.head.headers
    text = b"\n".join([request.path, *(b"%s: %s" % header for header in headers)])
    if not swaps or not re.search(b"|".join(_SIGNED), text, re.IGNORECASE | re.MULTILINE):
        return []
    covered = b";".join(re.findall(rb"SignedHeaders=([\w;-]*)", text)).split(b";")
    plain = [(name, value) for name, value in headers if name not in covered]
    return [swap.name for swap in swaps if all(secrets.fill(name, value, [swap]) == value for name, value in plain)]


def explanation(name: str, port: int, variables: Sequence[str]) -> str:
    host = Pattern(name, port=None if port in WEB_PORTS else port)
    flags = " ".join(f"--env {each}" for each in variables)
    return (
        f"{host} rejected a signed request. Inside, {' and '.join(variables)} is only a placeholder, so a signature "
        f"made with it is not valid. If the command may read the value, use {flags} --host {host} in place of the "
        "secret, best with a key that expires soon"
    )
