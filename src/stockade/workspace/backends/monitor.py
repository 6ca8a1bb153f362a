"""Saving and restoring a machine's devices through QEMU's monitor. Its memory is a file already.

The monitor's socket is closed before a workspace runs, so nothing can command QEMU after that.
"""

import shutil
import socket
from typing import Any

_TIMEOUT = 60  # seconds


async def _migrate(sock: socket.socket, state: socket.socket, restoring: bool) -> None:
    import asyncio

    from qemu.qmp import QMPClient, QMPError

    qmp = QMPClient()
    try:
        async with asyncio.timeout(_TIMEOUT):
            await qmp.connect(sock)
            await qmp.execute("stop")
            shared = {"capability": "x-ignore-shared", "state": True}
            await qmp.execute("migrate-set-capabilities", {"capabilities": [shared]})
            qmp.send_fd_scm(state.fileno())
            state.close()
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
    """Save the devices to `path`, or restore them from it.

    It goes through a socket: QEMU's sandbox forbids `exec:`, 7.2 lacks `file:`, and 11 takes no file as `fd:`.
    """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    ours, theirs = socket.socketpair()
    ours.settimeout(_TIMEOUT)
    with ThreadPoolExecutor() as pool, ours, open(path, "rb" if restoring else "wb") as file:
        talk = pool.submit(asyncio.run, _migrate(sock, theirs, restoring))  # the caller may have a loop
        talk.add_done_callback(lambda _: theirs.close())
        if restoring:
            ours.sendall(file.read())
            ours.shutdown(socket.SHUT_WR)
        else:
            shutil.copyfileobj(ours.makefile("rb"), file)
        talk.result()
