"""How to get the namespaces tier on a machine that refuses it, and the user's choice to do without."""

import errno
import os
import stat
import sys

from stockade.backends.linux.spec import Tier
from stockade.policy import toml
from stockade.util import atomic, folders
from stockade.util.debug import suppress
from stockade.util.errors import PolicyError, StockadeError, reason
from stockade.util.paths import ancestors, inside
from stockade.util.text import word

_DOCKER = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
_SHORTAGES = {
    errno.EMFILE: "This process has too many open files. Close some sandboxes, or raise `ulimit -n`",
    errno.ENFILE: "The machine has too many open files. Close some sandboxes, or raise the sysctl fs.file-max",
    errno.ENOMEM: "Memory is short. Close some sandboxes or other programs",
    errno.EAGAIN: "You have too many processes. Close some sandboxes, or raise `ulimit -u`",
    errno.EDQUOT: "Your disk quota is used up. Free some space",
    errno.ENOSPC: "You have too many namespaces. Close some sandboxes, or raise the sysctls user.max_*_namespaces",
}
_WITHHELD = (errno.EPERM, errno.EACCES, errno.ENOSYS, errno.EINVAL, errno.EROFS, errno.ENODEV, errno.EOPNOTSUPP)
_NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts")


def _sysctl(name: str) -> str:
    with suppress(OSError), open(f"/proc/sys/{name.replace('.', '/')}", encoding="ascii") as file:
        return file.read().strip()
    return ""


def switched_off() -> list[str]:
    """Return the settings with which this machine allows no namespaces at all, each as it should be."""
    limits = (f"user.max_{kind}_namespaces" for kind in _NAMESPACES)
    wanted = dict.fromkeys(limits, "15000") | {"kernel.unprivileged_userns_clone": "1"}
    return [f"{name}={value}" for name, value in wanted.items() if _sysctl(name) == "0"]


def is_withheld(code: int) -> bool:
    """Say whether this error from building the tier means that the machine does not offer it."""
    return code in _WITHHELD or (code == errno.ENOSPC and bool(switched_off()))


def for_shortage(code: int) -> str:
    return _SHORTAGES.get(code, "See `stockade doctor`")


def by_apparmor() -> bool:
    return _sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1"


def in_container() -> bool:
    return any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))) or "KUBERNETES_SERVICE_HOST" in os.environ


def _volume() -> str:
    """Docker gives a volume the owner of the folder that it covers, so it goes on the home, which exists."""
    home, state = folders.home(), folders.state()
    return f"--volume {word(home if home != '/' and inside(state, home) else state)}"


def docker_options() -> str:
    return f"{_DOCKER} {_volume()}" if _state_is_on_overlay() else _DOCKER


def _state_is_on_overlay() -> bool:
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as table:
        device = os.stat(next(filter(os.path.isdir, (folders.state(), *ancestors(folders.state()))))).st_dev
        number = b"%d:%d" % (os.major(device), os.minor(device))
        return any(line.split()[2] == number and b" - overlay " in line for line in table)
    return False


def for_review() -> list[str]:
    """Say what --review still needs where the namespaces tier works."""
    if not _state_is_on_overlay():
        return []
    docker = f"Start Docker with {_volume()}, or set" if in_container() else "Set"
    return [
        f"--review cannot keep its changes in {folders.state()}, which is on an overlay. "
        f"{docker} XDG_STATE_HOME to a folder on a disk."
    ]


def for_root(project: str) -> list[str]:
    """Say so if root can write to the project only by its capabilities, which a command does not get."""
    status = os.stat(project)
    by_group = status.st_gid in (os.getegid(), *os.getgroups()) and status.st_mode & stat.S_IWGRP
    if not status.st_uid or by_group or status.st_mode & stat.S_IWOTH:
        return []
    docker = f": start Docker with --user {status.st_uid}:{status.st_gid} --env HOME=/var/tmp" if in_container() else ""
    return [
        f"the command cannot write to {project}: it belongs to user {status.st_uid}, and root has no capabilities "
        f"inside. Run as that user{docker}"
    ]


def apparmor_command() -> str:
    """Return a command that lets only Stockade make user namespaces. AppArmor knows a script by its own path."""
    script = os.path.basename(sys.argv[0]) == "stockade" if sys.argv else False
    program = os.path.realpath(sys.argv[0] if script else sys.executable)
    # Quoted and escaped, since AppArmor reads a path as a glob.
    path = "".join(f"\\{c}" if c in '\\"*?[]{}^@' else c for c in program)
    profile = f'abi <abi/4.0>, profile stockade "{path}" flags=(unconfined) {{ userns, }}'
    return f"printf '%s\\n' {word(profile)} | sudo tee /etc/apparmor.d/stockade | sudo apparmor_parser -r"


def advice(failure: str | None) -> list[str]:
    """Say how to get the tier. `failure` is what went wrong when it was tried, or None if the policy ruled it out."""
    if not failure:
        return ["The policy asks for the landlock tier. For the namespaces tier, use --tier auto."]
    return [f"The namespaces tier does not start here ({failure}). To get it: stockade setup"]


def choices(failure: str) -> tuple[str, ...]:
    return (
        f"The namespaces tier does not start here ({failure}). Choose once:",
        "  stockade setup                   gets the full tier, and may need root",
        "  stockade setup --tier landlock   uses the smaller one, which checks git's files when a run ends",
    )


def _choice_file() -> str:
    return f"{folders.config()}/setup-v1.toml"


def accepts_landlock() -> bool:
    """Say whether the user has chosen the landlock tier for when the other does not start."""
    try:
        return bool(toml.load(_choice_file()).get("tier") == Tier.LANDLOCK)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except ValueError as error:
        raise PolicyError(f"{_choice_file()}: {error}. Write it anew with `stockade setup --tier landlock`") from None


def accept_landlock() -> None:
    text = b'# Where the namespaces tier does not start. `stockade setup` undoes this.\ntier = "landlock"\n'
    try:
        os.makedirs(folders.config(), 0o700, exist_ok=True)
        atomic.replace(_choice_file(), text)
    except OSError as error:
        raise StockadeError(
            f"cannot record the choice: {reason(error)}. Set HOME or XDG_CONFIG_HOME to a folder that you can write"
        ) from None


def forget_choice() -> None:
    with suppress(FileNotFoundError):
        os.unlink(_choice_file())
