"""Private repositories behind `git http-backend`, and a little of GitHub's API. `lab_servers.py` serves these."""

import base64
import json
import os
import subprocess

from mock_models import _body

TOKEN = "ghp_" + "fake7" * 7 + "0"
_LOGINS = f"token {TOKEN}", f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


def serves(web):
    return web.headers["Host"].endswith("github.com") and web.path.startswith(("/owner/", "/repos/", "/graphql"))


def _git(web, method, body, root):
    path, _, query = web.path.partition("?")
    env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "me"}
    env |= {"REQUEST_METHOD": method, "PATH_INFO": path, "QUERY_STRING": query}
    env |= {"CONTENT_TYPE": web.headers["Content-Type"] or "", "GIT_PROTOCOL": web.headers["Git-Protocol"] or ""}
    output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
    head, _, content = output.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
    web.say(content, int(headers.get("Status", "200")[:3]), headers.get("Content-Type"))


def answer(web, root, note):
    method, body = web.requestline.split()[0], _body(web)
    is_known = web.headers["Authorization"] in _LOGINS
    note("github", method=method, path=web.path, is_known=is_known, body=body.decode(errors="replace"))
    if not is_known:
        web.wfile.write(b'HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm="GitHub"\r\nContent-Length: 0\r\n\r\n')
    elif web.headers["Host"] == "github.com":
        _git(web, method, body, root)
    else:
        issues = {"totalCount": 1, "nodes": [{"number": 7, "title": "A private issue"}]}
        found = {"data": {"repository": {"hasIssuesEnabled": True, "issues": issues}}, "name": "private"}
        web.say(json.dumps(found).encode(), 200, "application/json")
