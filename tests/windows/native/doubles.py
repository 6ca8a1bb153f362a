"""Puts double.c in Windows' place. As a script, it is the command line with that done."""

import ctypes
import os

from stockade.backends.windows import win32

real_export = win32.export


def load():
    return ctypes.WinDLL(os.environ["DOUBLE_DLL"], use_last_error=True)


def export(library, name):
    try:
        return load()[f"double_{name}"]
    except AttributeError:
        return real_export(library, name)


if __name__ == "__main__":
    from stockade.cli.main import main

    win32.export = export
    main()
