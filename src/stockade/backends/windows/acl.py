"""Giving and taking back one SID's rights on a file, folder or registry key. No other entry is ever touched."""

import ctypes
import errno
import os
import winreg
from contextlib import ExitStack

from stockade.backends.windows import constants as c
from stockade.backends.windows import security
from stockade.backends.windows.spec import HIVES
from stockade.backends.windows.win32 import call, ctype, final_path, new, owned
from stockade.util.paths import from_windows

_SHARED = c.FILE_SHARE_READ | c.FILE_SHARE_WRITE | c.FILE_SHARE_DELETE
_THE_ENTRY_ITSELF = c.FILE_FLAG_BACKUP_SEMANTICS | c.FILE_FLAG_OPEN_REPARSE_POINT
_ALL_PARTS = (
    c.OWNER_SECURITY_INFORMATION
    | c.GROUP_SECURITY_INFORMATION
    | c.DACL_SECURITY_INFORMATION
    | c.LABEL_SECURITY_INFORMATION
)
_INHERITANCE = {"file": 0, "folder": c.OBJECT_INHERIT_ACE | c.CONTAINER_INHERIT_ACE, "key": c.CONTAINER_INHERIT_ACE}


def open_key(path: str, access: int) -> winreg.HKEYType:
    hive, _, rest = path.partition("\\")
    return winreg.OpenKey(getattr(winreg, HIVES[hive]), rest, 0, access)


def _open_file(path: str, access: int, stack: ExitStack) -> int:
    """`path` held no link when it was resolved. A sandbox may have put one into it since."""
    long = f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"
    handle = owned(stack, call("CreateFileW", long, access, _SHARED, None, c.OPEN_EXISTING, _THE_ENTRY_ITSELF, None))
    if from_windows(final_path(handle)) != from_windows(long) or os.path.realpath(long).lower() != long.lower():
        raise FileNotFoundError(errno.ENOENT, "A link has taken its place", path)
    return handle


class Secured:
    """Its descriptor is read once, so hold the journal's lock to change it."""

    def __init__(self, kind: str, path: str, stack: ExitStack, access: int = 0) -> None:
        self._kind, self._stack, access = kind, stack, access | c.READ_CONTROL
        if kind == "key":
            self._object = int(stack.enter_context(open_key(path, access))), c.SE_REGISTRY_KEY
        else:
            self._object = _open_file(path, access, stack), c.SE_FILE_OBJECT
        self._dacl, self._sacl, whole = new("PACL"), new("PACL"), new("PVOID")
        call("GetSecurityInfo", *self._object, _ALL_PARTS, None, None, self._dacl, self._sacl, whole)
        self._whole = owned(stack, whole.value, "LocalFree")

    def access(self, token: security.Token) -> int:
        return token.access(self._whole, security.KEYS if self._kind == "key" else security.FILES)

    def set_rights(self, sid: str, mask: int) -> None:
        """With no mask, the SID's entries go."""
        if not self._dacl.value:  # open to everyone, as on FAT. A list of one entry would lock the user out.
            return
        entry = new("EXPLICIT_ACCESS_W", mask, c.SET_ACCESS if mask else c.REVOKE_ACCESS, _INHERITANCE[self._kind])
        entry.Trustee.TrusteeForm, entry.Trustee.ptstrName = c.TRUSTEE_IS_SID, security.sid_in_memory(sid, self._stack)
        call("SetEntriesInAclW", 1, entry, self._dacl.value, changed := new("PACL"))
        dacl = owned(self._stack, changed.value, "LocalFree")
        call("GetSecurityDescriptorControl", self._whole, control := new("WORD"), new("DWORD"))
        protected = c.PROTECTED_DACL_SECURITY_INFORMATION * bool(control.value & c.SE_DACL_PROTECTED)  # and stays so
        call("SetSecurityInfo", *self._object, c.DACL_SECURITY_INFORMATION | protected, None, None, dacl, None)

    def has_label(self) -> bool:
        """One of its own, and not by inheritance."""
        if not self._sacl.value or not (header := ctype("ACL").from_address(self._sacl.value)).AceCount:
            return False
        return not ctypes.string_at(self._sacl.value + ctypes.sizeof(header), 2)[1] & c.INHERITED_ACE

    def set_label(self, low: bool) -> None:
        """A program of low integrity can change only what is labelled low."""
        flags = {"file": "", "folder": "OICI", "key": "CI"}[self._kind]
        empty = new("ACL", c.ACL_REVISION, 0, ctypes.sizeof(ctype("ACL")))
        label = security.acl_of(f"S:(ML;{flags};NW;;;LW)", self._stack) if low else empty
        call("SetSecurityInfo", *self._object, c.LABEL_SECURITY_INFORMATION, None, None, None, label)
