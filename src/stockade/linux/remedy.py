"""How to get the namespaces tier on a machine that refuses it."""

import os
import sys

from stockade.core.text import word


def apparmor_command() -> str:
    """Lets Stockade, and no other program, make user namespaces. AppArmor knows a script by its own path."""
    script = os.path.basename(sys.argv[0]) == "stockade" if sys.argv else False
    program = os.path.realpath(sys.argv[0] if script else sys.executable)
    # Quoted and escaped, since AppArmor reads a path as a glob.
    path = "".join(f"\\{c}" if c in '\\"*?[]{}^@' else c for c in program)
    profile = f'abi <abi/4.0>, profile stockade "{path}" flags=(unconfined) {{ userns, }}'
    return f"printf '%s\\n' {word(profile)} | sudo tee /etc/apparmor.d/stockade | sudo apparmor_parser -r"


def advice(failure: str | None) -> list[str]:
    """`failure` is what went wrong when the tier was tried, or None if the policy ruled it out."""
    first = (
        f"The namespaces tier does not start here ({failure})." if failure else "The policy asks for the landlock tier."
    )
    return [
        first if failure else f"{first} For the namespaces tier, use --tier auto.",
        "Where AppArmor withholds user namespaces, as on Ubuntu 24.04, this installs a profile that allows them:",
        f"  {apparmor_command()}",
    ]
