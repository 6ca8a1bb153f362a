"""Translates Sandy's keys that overlap ours: `use_app_container`, `network_access` and `fail_on_error`."""

from stockade.policy.model import Settings
from stockade.util.errors import PolicyError

_STANDS_IN = {
    "sandbox.token": "windows.use_app_container",
    "allow.network": "windows.network_access",
    "allow.lan": "windows.network_access",
}


def written_as(settings: Settings, key: str) -> str:
    """The key that gave one of ours its value: itself if it was written, and else Sandy's."""
    return key if key in dict(settings.origins) else _STANDS_IN[key]


def translate(settings: Settings, platform: str) -> Settings:
    """Set our keys to what Sandy's say. A contradiction is refused everywhere, but only Windows gets the effect."""
    origins, sandy = dict(settings.origins), settings.sandy
    meant = settings
    if origin := origins.get("windows.use_app_container"):
        meant = meant._replace(token="appcontainer" if sandy.use_app_container else "restricted")
        if "sandbox.token" in origins and meant.token != settings.token:
            raise PolicyError(f"{origin}: windows.use_app_container contradicts sandbox.token. Remove one")
    if level := sandy.network_access:
        meant = meant._replace(
            network=level in ("outbound", "full"),
            lan=level in ("local", "full"),
            incoming=level == "full",
            limits_network=level != "full",
        )
        for key in "network", "lan":
            if f"allow.{key}" in origins and getattr(meant, key) != getattr(settings, key):
                raise PolicyError(
                    f'{origins["windows.network_access"]}: windows.network_access = "{level}" contradicts '
                    f"allow.{key}. Remove one"
                )
    if not sandy.fail_on_error:
        meant = meant._replace(best_effort=True)
    return meant if platform == "windows" else settings
