"""Taking flags out of a policy again."""

from collections.abc import Mapping
from typing import Any

from stockade.policy.model import SWITCHES, Settings
from stockade.policy.policy import extended

_LISTS = ("hosts", "host_ports", "publish")


def withdrawn(settings: Settings, keywords: Mapping[str, Any], origin: str | None = None) -> Settings:
    """Return the settings without these grants. With an `origin`, what another layer grants as well stays."""
    named = extended(Settings(project=settings.project, root=settings.root), keywords)
    entries = {(field, entry) for field, entry, _ in named.listers}
    entries |= {("secrets", host) for host in named.hosts}
    listers = tuple(each for each in settings.listers if each[:2] not in entries or origin not in (None, each[2]))
    gone = entries - {each[:2] for each in listers}
    paths = {(rule.key, rule.path) for rule in named.access}
    fields: dict[str, Any] = {
        "listers": listers,
        "access": tuple(r for r in settings.access if (r.key, r.path) not in paths or origin not in (None, r.origin)),
        "secrets": tuple(
            (name, secret._replace(hosts=tuple(host for host in secret.hosts if ("secrets", host) not in gone)))
            for name, secret in settings.secrets
        ),
    }
    fields |= {
        name: tuple(each for each in getattr(settings, name) if (name, str(each)) not in gone) for name in _LISTS
    }
    fields |= {name: False for name in SWITCHES if (name, "") in gone}
    fields["secrets"] = tuple((name, secret) for name, secret in fields["secrets"] if secret.hosts)
    return settings._replace(**fields)
