"""What `system_dirs` and the devices that every sandbox gets stand for."""

import os
import stat

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")

FOLDERS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/snap"),
    *("/nix/store", "/gnu/store", "/run/current-system", "/run/opengl-driver", "/home/linuxbrew/.linuxbrew"),
    *("/var/cache/fontconfig", "/var/lib/ca-certificates", "/var/lib/dpkg", "/var/lib/texmf"),
    # Runtimes size their thread pools and heaps from these.
    *("/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/fs/cgroup", "/sys/kernel/mm/transparent_hugepage"),
    # Often links to somewhere else.
    *("/etc/resolv.conf", "/etc/localtime"),
)

# Below the home folder. No implicit grant reaches into one of these, or holds one.


def root_only() -> list[str]:
    """List the entries of /etc that root reads as their owner even without capabilities: password hashes, host keys."""
    found = []
    for folder in ("/etc", "/etc/ssh", "/etc/ssl", "/etc/security", "/etc/pki/tls", "/etc/NetworkManager"):
        if os.access(folder, os.R_OK):
            with os.scandir(folder) as entries:
                found += [e.path for e in entries if not e.stat(follow_symlinks=False).st_mode & stat.S_IROTH]
    return [*found, "/etc/pki/tls/private", "/etc/NetworkManager/system-connections", "/etc/letsencrypt/archive"]


def name_servers() -> tuple[str, ...]:
    """Return the addresses to which programs send their DNS queries."""
    found = ["127.0.0.1"]
    if os.access("/etc/resolv.conf", os.R_OK):
        with open("/etc/resolv.conf", "rb") as file:
            for words in map(bytes.split, file):
                if len(words) > 1 and words[0] == b"nameserver":
                    found.append(words[1].decode("latin-1"))
    return tuple(dict.fromkeys(found))[:8]


def bound_sockets() -> list[str]:
    """List the paths at which unix sockets are bound now."""
    with open("/proc/net/unix", "rb") as table:
        rows = [line.rstrip(b"\n").split(None, 7) for line in table]
    return sorted({os.fsdecode(row[7]) for row in rows if len(row) == 8 and row[7].startswith(b"/")})
