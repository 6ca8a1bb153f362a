"""The policy format as a JSON Schema, for editors. It has the keys and types; `policy check` knows the rest."""

from typing import Any

from stockade.policy import values
from stockade.policy.flags import FLAGS
from stockade.policy.schema import KEYS

_TEXT = {"type": "string"}
_PLAIN: dict[values.Check, dict[str, Any]] = {
    values.boolean: {"type": "boolean"},
    values.seconds: {"type": "number", "minimum": 0, "maximum": 1e9},
    values.variables: {"type": "object", "additionalProperties": _TEXT},
    **dict.fromkeys((values.text, values.path, values.home_file, values.variable, values.host), _TEXT),
}
_MEANINGS = {key: meaning for key, _, meaning in FLAGS.values()} | {
    "sandbox.token": "a restricted token reads the system folders and shares the machine's network",
    "sandbox.integrity": "on Windows, the level of a restricted token",
    "access.all": "read, write, execute and delete",
    "access.hide": "deny, with globs, and ** for any folders; ! marks an exception",
    "allow.system_dirs": "read the system's programs and libraries",
    "allow.toolchains": "read the programs on PATH and their installations",
    "allow.cache": "a private cache folder for each project and profile",
    "allow.git": "the repository of a worktree or submodule, and your git identity",
    "allow.named_pipes": "on Windows, named pipes for a restricted token",
    "allow.stdin": "false gives the null device",
    "secrets.*.hosts": "the hosts that get the variable's value; the command sees a placeholder",
    "secrets.*.optional": "no error if the variable is unset",
    "home.keep": "a private HOME that lasts for the project, or for one run",
    "home.copy": "paths of the real home, copied in at each start",
    "home.login": "files that one profile's homes share",
    "command.*.args": "arguments put first when the command has this name",
    "registry.read": "on Windows, keys that a restricted token may read",
    "registry.write": "on Windows, keys that a restricted token may write",
    "environment.inherit": "false keeps only the essentials and `pass`",
    "environment.pass": "names of variables, or globs",
    "environment.set": "values, taken as they are",
    "windows.use_app_container": 'false stands for token = "restricted"',
    "windows.use_minifilter": "true uses the driver if it is there",
    "windows.network_access": "shorthand for [allow]",
    "windows.fail_on_error": "false: best effort, down to a restricted token",
}


def _shape(check: values.Check) -> dict[str, Any]:
    shape = _PLAIN.get(check) or vars(check)
    return shape | ({"items": _shape(shape["items"])} if "items" in shape else {})


def _table() -> dict[str, Any]:
    return {"type": "object", "properties": {}, "additionalProperties": False}


def json_schema() -> dict[str, Any]:
    top: dict[str, Any] = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Stockade policy"} | _table()
    top["properties"]["extends"] = _TEXT | {"description": "a profile, or a file relative to this one"}
    for key, (_, check) in KEYS.items():
        section, *named, leaf = key.split(".")
        table = top["properties"].setdefault(
            section, {"type": "object", "additionalProperties": _table()} if named else _table()
        )
        table = table["additionalProperties"] if named else table
        table["properties"][leaf] = _shape(check) | {"description": _MEANINGS[key]}
    return top
