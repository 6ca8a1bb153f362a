"""What the command gets in place of the user's keys: placeholders in `.env`, and settings to sign by an agent. Pure."""

import os

from stockade.backends.linux.facts import Survey
from stockade.git import signing
from stockade.plan.model import CONNECT, READ, WRITE
from stockade.plan.rights import Resolver
from stockade.policy.model import Settings
from stockade.util.errors import PolicyError


def with_env_file(settings: Settings, facts: Survey, resolver: Resolver, placeholders: dict[str, str]) -> Survey:
    """Put the placeholders of its secrets into what shows in place of the project's .env."""
    path, texts = f"{settings.project}/.env", facts.project.stand_ins
    if resolver.rights(path):
        raise PolicyError(
            f"secrets.{facts.from_env_file[0]}: its value is in {path}, which a grant would show to the command. "
            "Drop that grant, or move the value into the variable"
        )
    if path not in texts:  # it is denied
        return facts
    lines = os.fsencode("".join(f"{name}={placeholders[name]}\n" for name in facts.from_env_file))
    return facts._replace(project=facts.project._replace(stand_ins=texts | {path: texts[path] + lines}))


def for_signing(
    settings: Settings, facts: Survey, resolver: Resolver, names_agent: bool
) -> tuple[list[str], list[str]]:
    """Return git's settings for signing, and a warning if the user's commits would be signed and these cannot be."""
    found = facts.signing
    assert found
    has_agent = bool(names_agent and found.agent and resolver.rights(found.agent) & CONNECT)
    has_config = not settings.home and any(resolver.rights(path) & READ for path in found.configs)
    carried, problem = signing.inside(found, has_agent, has_config and bool(resolver.rights(found.private) & READ))
    decided = {each.partition("=")[0].lower() for each in settings.git_config}
    repository = facts.project.git.repos.trees.get(settings.project or "")
    if problem and set(found.switches) - decided and repository and resolver.rights(repository) & WRITE:
        return carried, [f"you sign with git, and this run cannot: {problem}. To go without: --with unsigned"]
    return carried, []
