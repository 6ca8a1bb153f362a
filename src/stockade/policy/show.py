"""Settings as TOML again."""

from collections.abc import Iterator
from typing import Any

from stockade.policy.model import Rule, Settings
from stockade.policy.schema import KEYS
from stockade.util.text import printable


def toml_value(value: Any) -> str:
    if isinstance(value, str):
        return '"{}"'.format(
            "".join(f"\\{c}" if c in '"\\' else c if c.isprintable() else f"\\U{ord(c):08x}" for c in value)
        )
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(toml_value, value))}]"
    return str(value).lower()


def _name(name: str) -> str:
    return name if name.isascii() and name.replace("-", "_").isidentifier() else toml_value(name)


def _rules(rules: list[Rule], private: bool) -> str:
    lines = []
    for rule in rules:
        path = rule.spelled if private else "-" * rule.optional + "!" * rule.exception + rule.path
        lines.append(f"    {toml_value(path)},  # {printable(rule.origin)}\n")
    return f"[\n{''.join(lines)}]"


def _entries(settings: Settings, private: bool) -> Iterator[tuple[str, str, str]]:
    origins = dict(settings.origins)
    for key, (field, _) in KEYS.items():
        section, _, leaf = key.rpartition(".")
        value = getattr(settings, field)
        if field in ("access", "copy"):
            if rules := [rule for rule in value if rule.key == leaf]:
                yield section, leaf, _rules(rules, private)
        elif "*" in key:
            for name, item in value:
                yield section.replace("*", _name(name)), leaf, toml_value(getattr(item, leaf, item))
        elif field == "variables":
            if pairs := [f"{_name(name)} = {toml_value('(not shown)' if private else text)}" for name, text in value]:
                yield section, leaf, f"{{ {', '.join(pairs)} }}"
        elif key in origins or (field == "home" and value):
            yield section, leaf, toml_value(value)


def to_toml(settings: Settings, *, private: bool = False) -> str:
    """The merged policy. With `private` it holds no variable's value: paths stay as they were written."""
    sections: dict[str, str] = {}
    for section, leaf, value in _entries(settings, private):
        sections[section] = sections.get(section, f"[{section}]\n") + f"{leaf} = {value}\n"
    return "\n".join(sections.values())
