"""Building an image: Debian by mmdebstrap, in a user namespace, packed into a read-only file system."""

import os
import pwd
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from stockade.core.errors import StockadeError
from stockade.gateway import trust
from stockade.policy import values
from stockade.workspace import daemon, disk, images, programs

SUITE = "trixie"
_PACKAGES = (
    *("linux-image-cloud-amd64", "tiny-initramfs", "kmod", "iproute2", "nftables", "openssh-server", "sudo", "dtach"),
    *("git", "rsync", "direnv", "python3", "python3-venv", "python3-pip", "python-is-python3", "ca-certificates"),
    *("curl", "procps", "less", "nano", "ncurses-term", "netbase", "tzdata", "xz-utils", "unzip", "e2fsprogs"),
)
_GUEST = Path(__file__).with_name("guest")
_INPUTS, _OUTPUTS = ("image.sh", "init.py", "micromamba", "trusted.pem"), ("kernel", "initrd", "versions")
_HOST_ONLY = ("TMPDIR", "CONDA_PREFIX", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME", "NODE_OPTIONS")
_ERROR = re.compile(rb"E: |npm error|critical|FATAL|.*No space left")
Progress = Callable[[str], object]


def package(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.+-]+", name := values.text(value)):
        raise values.expected("the name of a Debian package", value)
    return name


def lacks_ids() -> str | None:
    """Files in the image have several owners, so an ordinary user needs a range of subordinate ids."""
    if not os.geteuid():
        return None
    user = pwd.getpwuid(os.geteuid()).pw_name
    with suppress(OSError):
        if all(re.search(f"(?m)^{re.escape(user)}:", Path(f"/etc/sub{kind}id").read_text()) for kind in "ug"):
            return None
    command = f"sudo usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 {user}"
    return f"building an image needs subordinate ids. To get some, with a range that is free in /etc/subuid: {command}"


def _bootstrap(packages: Iterable[str]) -> list[str]:
    return [
        *(programs.find("mmdebstrap"), "--mode=unshare", "--variant=apt", "--architectures=amd64", "--format=tar"),
        f"--include={','.join((*_PACKAGES, *packages))}",
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale", "info")),
        "--dpkgopt=path-include=/usr/share/doc/*/copyright",
        *(f"--customize-hook=upload {name} /tmp/{name}" for name in _INPUTS),
        '--customize-hook=chroot "$1" sh /tmp/image.sh',
        *(f"--customize-hook=download /tmp/{name} {name}" for name in _OUTPUTS),
        *(SUITE, "-"),
    ]


def _pack(draft: str, packages: Iterable[str], lock: int, progress: Progress) -> None:
    env = {name: value for name, value in os.environ.items() if name not in _HOST_ONLY and not name.startswith("XDG_")}
    # The subordinate ids cannot enter the user's own folders, and /tmp may be too small.
    env |= {"TMPDIR": "/var/tmp", "HOME": "/nonexistent", "LC_ALL": "C.UTF-8"}
    # Uncompressed files cost an emulated guest least.
    squash = [
        programs.find("mksquashfs"),
        "-",
        "root",
        "-tar",
        "-quiet",
        "-no-progress",
        "-comp",
        "lz4",
        "-noD",
        "-noF",
    ]
    said: list[bytes] = []
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    with (
        subprocess.Popen(_bootstrap(packages), stdin=null, stdout=pipe, stderr=pipe, cwd=draft, env=env) as debian,
        subprocess.Popen(squash, stdin=debian.stdout, stdout=null, stderr=pipe, cwd=draft, pass_fds=[lock]) as packer,
    ):
        assert debian.stdout and debian.stderr
        debian.stdout.close()
        for line in debian.stderr:
            if line.startswith((b"I: downloading", b"I: extracting", b"I: installing", b"I: setting", b"I: creating")):
                progress(os.fsdecode(line[3:]).strip().removesuffix("..."))
            elif not line.startswith((b"I: ", b"W: listening", b"W: hooklistener")):
                said.append(line)
        said += packer.communicate()[1].splitlines(keepends=True) if not debian.wait() else []
    if debian.returncode or packer.returncode:
        Path(log := f"{images.root()}/.failed.log").write_bytes(b"".join(said))
        errors = b"".join([line for line in said if _ERROR.match(line)][:3] or said)
        raise StockadeError(f"the image was not built: {programs.last_words(errors)}. See {log}")


def build(packages: Iterable[str], progress: Progress, unless_there: bool = False) -> str:
    """Returns the image's name."""
    try:
        extra = tuple(sorted(set(map(package, packages))))
    except ValueError as error:
        raise StockadeError(f"--package: {error}") from None
    with daemon.locked(f"{images.root()}/.lock", lambda: progress("waiting for another build")) as lock:
        if unless_there and (image := images.newest(extra)):
            return image
        programs.require(*(name for name, (_, building) in programs.NEEDED.items() if building))
        if problem := lacks_ids():
            raise StockadeError(problem)
        shutil.rmtree(draft := f"{images.root()}/.draft", ignore_errors=True)  # what a killed build left
        os.mkdir(draft)
        try:
            for name in "image.sh", "init.py":
                shutil.copyfile(_GUEST / name, f"{draft}/{name}")
            shutil.copyfile(programs.find("micromamba"), f"{draft}/micromamba")
            Path(draft, "trusted.pem").write_bytes(trust.certificates())
            progress("building the image, which takes a few minutes")
            _pack(draft, extra, lock, progress)
            versions = dict(line.split(" ", 1) for line in Path(draft, "versions").read_text().splitlines())
            for name in *_INPUTS, "versions":
                os.unlink(f"{draft}/{name}")
            disk.save(f"{draft}/image.json", {"suite": SUITE, "packages": extra, "versions": versions})
            disk.commit(draft, images.folder(image := time.strftime("%Y%m%d-%H%M%S", time.gmtime())))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return image
