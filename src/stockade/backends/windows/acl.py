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
    """Open a resolved path, unless a sandbox has put a link into it since."""
    long = f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"
    handle = owned(stack, call("CreateFileW", long, access, _SHARED, None, c.OPEN_EXISTING, _THE_ENTRY_ITSELF, None))
    if from_windows(final_path(handle)) != from_windows(long) or os.path.realpath(long).lower() != long.lower():
        raise FileNotFoundError(errno.ENOENT, "A link has taken its place", path)
    return handle


class Secured:
    """A file, folder or key with its permissions. They are read once, so hold `journal.exclusive` to change them."""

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
        """Replace the SID's entries. With no mask, they go."""
        if not self._dacl.value:  # open to everyone, as on FAT. A list of one entry would lock the user out.
            return
        entry = new("EXPLICIT_ACCESS_W", mask, c.SET_ACCESS if mask else c.REVOKE_ACCESS, _INHERITANCE[self._kind])
        entry.Trustee.TrusteeForm, entry.Trustee.ptstrName = c.TRUSTEE_IS_SID, security.sid_in_memory(sid, self._stack)
        changed, control = new("PACL"), new("WORD")
        call("SetEntriesInAclW", 1, entry, self._dacl.value, changed)
        dacl = owned(self._stack, changed.value, "LocalFree")
        call("GetSecurityDescriptorControl", self._whole, control, new("DWORD"))
        protected = c.PROTECTED_DACL_SECURITY_INFORMATION if control.value & c.SE_DACL_PROTECTED else 0  # and stays so
        call("SetSecurityInfo", *self._object, c.DACL_SECURITY_INFORMATION | protected, None, None, dacl, None)

    def has_label(self) -> bool:
        """Whether it has an integrity label of its own, and not by inheritance."""
        if not self._sacl.value or not ctype("ACL").from_address(self._sacl.value).AceCount:
            return False
        _, ace_flags = ctypes.string_at(self._sacl.value + ctypes.sizeof(ctype("ACL")), 2)  # the first ACE_HEADER
        return not ace_flags & c.INHERITED_ACE

    def set_label(self, low: bool) -> None:
        """Set or remove the low label. A program of low integrity can change only what has it."""
        flags = {"file": "", "folder": "OICI", "key": "CI"}[self._kind]
        empty = new("ACL", c.ACL_REVISION, 0, ctypes.sizeof(ctype("ACL")))
        label = security.acl_of(f"S:(ML;{flags};NW;;;LW)", self._stack) if low else empty
        call("SetSecurityInfo", *self._object, c.LABEL_SECURITY_INFORMATION, None, None, None, label)
