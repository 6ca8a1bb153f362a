"""The system's files of which a sandbox in the namespaces tier gets a version of its own. Pure."""

from stockade.backends.linux.compile.landlock_rules import LinuxResolver
from stockade.backends.linux.spec import LaunchSpec, MountKind
from stockade.plan.model import CHANGE, READ
from stockade.util.paths import nearest


def placed(files: dict[str, bytes], spec: LaunchSpec, resolver: LinuxResolver) -> tuple[tuple[str, bytes], ...]:
    """Keep those that the policy lets the command read and not change, and that show at their own paths."""
    held = {path for _, path in spec.overmounts} | {mount.path for mount in spec.mounts if mount.kind is MountKind.LINK}
    return tuple(
        (path, content)
        for path, content in files.items()
        if resolver.rights(path) & (READ | CHANGE) == READ and not nearest(path, held)
    )
