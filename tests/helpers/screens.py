"""A real terminal, and what it shows."""

import fcntl
import os
import select
import struct
import termios
import threading
from contextlib import contextmanager


class Screen:
    def __init__(self, world, argv):
        self.master, self.tty = os.openpty()
        for fd in self.master, self.tty:
            world.stack.callback(os.close, fd)
        self.resize(24, 80)
        self.modes = termios.tcgetattr(self.tty)
        self.text = ""
        self.process = world.spawn(
            argv, stdin=None, stdout=None, stderr=None, preexec_fn=lambda: os.login_tty(self.tty)
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, words):
        """Returns what came before them."""
        while words not in self.text:
            assert select.select([self.master], [], [], 20)[0], f"waiting for {words!r} after {self.text!r}"
            self.text += os.read(self.master, 4096).decode(errors="replace")
        before, _, self.text = self.text.partition(words)
        return before

    @contextmanager
    def recording(self):
        """Gives all that is shown from now on, which a thread reads so that the program never waits for that."""
        shown, done = bytearray(), threading.Event()

        def read():
            while not done.is_set():
                if select.select([self.master], [], [], 0.05)[0]:
                    shown.extend(os.read(self.master, 1 << 16))

        thread = threading.Thread(target=read)
        thread.start()
        try:
            yield shown
        finally:
            done.set()
            thread.join()
