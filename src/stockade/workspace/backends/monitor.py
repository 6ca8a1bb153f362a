"""Saving and restoring a machine's devices through QEMU's monitor. Its memory is a file already.

The monitor's socket is closed before a workspace runs, so nothing can command QEMU after that.
"""

import socket
from typing import Any


async def _migrate(sock: socket.socket, state: int, restoring: bool) -> None:
    import asyncio

    from qemu.qmp import QMPClient, QMPError

    qmp = QMPClient()
    try:
        async with asyncio.timeout(60):
            await qmp.connect(sock)
            await qmp.execute("stop")
            shared = {"capability": "x-ignore-shared", "state": True}
            await qmp.execute("migrate-set-capabilities", {"capabilities": [shared]})
            qmp.send_fd_scm(state)  # by descriptor, since QEMU's sandbox forbids `exec:`
            await qmp.execute("getfd", {"fdname": "state"})
            await qmp.execute("migrate-incoming" if restoring else "migrate", {"uri": "fd:state"})
            found: Any = {}
            while (status := found.get("status")) != "completed":
                if status == "failed":
                    raise OSError(found.get("error-desc", "the migration failed"))
                await asyncio.sleep(0.005)
                found = await qmp.execute("query-migrate")
            if restoring:
                await qmp.execute("cont")
            await qmp.disconnect()
    except (QMPError, EOFError) as error:
        raise OSError(str(error)) from None


def migrate(sock: socket.socket, path: str, restoring: bool) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with open(path, "rb" if restoring else "wb") as file, ThreadPoolExecutor() as pool:  # the caller may have a loop
        pool.submit(asyncio.run, _migrate(sock, file.fileno(), restoring)).result()
