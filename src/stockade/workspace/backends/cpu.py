"""How this processor runs a guest."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from stockade.util.errors import StockadeError


class Cpu(NamedTuple):
    accel: str  # kvm or tcg
    reason: str  # why not kvm
    can_nest: bool
    khz: int  # of the time stamp counter
    identity: str  # a snapshot fits only the processor that it was taken on


def _without_kvm(flags: set[str], device: str) -> str:
    if not flags & {"vmx", "svm"}:
        if "hypervisor" in flags:
            return "this is a virtual machine without nested virtualisation; turn that on in its host"
        return "the processor offers no virtualisation; turn on VT-x or AMD-V in the firmware"
    try:
        os.close(os.open(device, os.O_RDWR))
    except PermissionError:
        return f"you may not open {device}; run `sudo usermod -aG kvm $USER` and log in again"
    except OSError as error:
        return f"{device}: {error.strerror}; load the kvm_intel or kvm_amd module"
    return ""


def look(root: str = "") -> Cpu:
    if (machine := os.uname().machine) != "x86_64":
        raise StockadeError(f"workspaces need an x86-64 machine, and this is {machine}. `stockade run` works here")
    if (wanted := os.environ.get("STOCKADE_ACCEL", "")) not in ("", "kvm", "tcg"):
        raise StockadeError(f"STOCKADE_ACCEL is {wanted!r}. Set it to kvm or tcg, or unset it")
    first = Path(f"{root}/proc/cpuinfo").read_text().partition("\n\n")[0]
    facts = dict(re.findall(r"(?m)^(.*?)\s*: (.*)$", first))
    reason = {"tcg": "STOCKADE_ACCEL=tcg", "kvm": ""}.get(wanted)
    if reason is None:
        reason = _without_kvm(set(facts["flags"].split()), f"{root}/dev/kvm")
    switches = Path(f"{root}/sys/module").glob("kvm_*/parameters/nested")
    can_nest = not reason and any(switch.read_text().strip() in ("1", "Y") for switch in switches)
    # Unlike "cpu MHz", this figure does not follow the load.
    khz = round(float(facts["bogomips"]) * 500)
    return Cpu("tcg" if reason else "kvm", reason, can_nest, khz, f"{facts['model name']} {facts['flags']}")
