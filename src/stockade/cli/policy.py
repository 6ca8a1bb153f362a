"""`stockade policy`."""

import json
import os

from stockade import policy as package
from stockade.cli import banner, options
from stockade.cli.console import say
from stockade.policy.editors import json_schema
from stockade.policy.policy import build
from stockade.policy.show import to_toml
from stockade.runtime.bare import take_survey
from stockade.services import allow
from stockade.util.errors import StockadeError, reason
from stockade.util.platform import POLICY_DIALECT
from stockade.util.text import word


def _init(argv: list[str]) -> None:
    parser = options.Parser("policy init", "[FILE]", "Write a commented policy to start from.", "agent.toml")
    parser.add_argument("file", nargs="?", default="stockade.toml", help="default: stockade.toml; - prints it")
    path = parser.parse_args(argv).file
    with open(os.path.join(os.path.dirname(package.__file__), "starter.toml"), encoding="utf-8") as starter:
        text = starter.read()
    if path == "-":
        return print(text, end="")
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise StockadeError(f"{reason(error)}. Name another file: stockade policy init FILE") from None
    say(f"wrote {path}. It applies only when named: stockade run -c {word(path)} -- COMMAND")


def _show(argv: list[str]) -> None:
    parser = options.Parser("policy show", "[POLICY]", "Print the policy with all its layers merged.", "-c agent.toml")
    options.add_policy(parser)
    print(to_toml(options.settings(parser.parse_args(argv))), end="")


def _check(argv: list[str]) -> None:
    parser = options.Parser(
        "policy check",
        "FILE [--platform linux|windows]",
        "Check a policy file. For this machine's platform, also check that its paths exist and may be granted.",
        "agent.toml",
    )
    parser.add_argument("file")
    parser.add_argument("--platform", choices=("linux", "windows"), default=POLICY_DIALECT)
    parsed = parser.parse_args(argv)
    settings = build(file=parsed.file, platform=parsed.platform)
    if parsed.platform == POLICY_DIALECT:
        take_survey(settings)
    say(f"{parsed.file} is a valid policy for {parsed.platform}")


def _allow(argv: list[str]) -> None:
    parser = options.Parser(
        "policy allow",
        "FLAGS",
        "Remember flags for this project's runs without -c or -s. A host or a host port also reaches a sandbox that "
        "is running with a gateway.",
        "--host example.com --read ~/data",
    )
    options.add_flags(parser)
    if not (added := options.keywords(parser.parse_args(argv))):
        parser.error("give the flags to remember")
    project, kept = allow.remember(added)
    say(f"runs in {project} now get: {banner.flags_text(kept)}")


def _forget(argv: list[str]) -> None:
    options.Parser("policy forget", "", "Drop what `policy allow` remembers for this project.", "").parse_args(argv)
    project = allow.current_project()
    if allow.forget(project):
        say(f"forgot the flags for {project}. A running sandbox keeps those that it started with")
    else:
        say(f"nothing was remembered for {project}")


def _schema(argv: list[str]) -> None:
    parser = options.Parser("policy schema", "", "Print the format's JSON Schema, for editors.", "> policy.json")
    parser.parse_args(argv)
    print(json.dumps(json_schema(), indent=2))


ACTIONS = {"init": _init, "show": _show, "check": _check, "allow": _allow, "forget": _forget, "schema": _schema}


def main(argv: list[str]) -> int:
    parser = options.Parser(
        "policy",
        "(init | show | check | allow | forget | schema) ...",
        "Write, show or check a policy, or remember flags for this project.",
        "show --read ~/data",
    )
    parser.add_argument("action", choices=ACTIONS, help="each has its own --help")
    ACTIONS[parser.parse_args(argv[:1]).action](argv[1:])
    return 0
