"""Calls what `declarations` lists. Every failure is an OSError that names the call."""

import ctypes
from contextlib import ExitStack
from functools import cache
from typing import Any

from stockade.backends.windows import declarations as d
from stockade.backends.windows.constants import ERROR_CALL_NOT_IMPLEMENTED

_SIZED = {
    0: ctypes.c_size_t,
    1: ctypes.c_uint8,
    2: ctypes.c_uint16,
    4: ctypes.c_uint32,
    8: ctypes.c_uint64,
    -4: ctypes.c_int32,
    -8: ctypes.c_int64,
}
_LOAD_LIBRARY_SEARCH_SYSTEM32 = 0x800
_FACILITY_WIN32 = 0x8007
MAX_TEXT = 32768


@cache
def ctype(name: str) -> Any:
    if name in d.STRUCTURES:
        fields = [(field, ctype(kind)) for kind, field in map(str.split, d.STRUCTURES[name].split(";"))]
        return type(name, (ctypes.Structure,), {"_fields_": fields})
    return _SIZED[d.INTEGERS[name]] if name in d.INTEGERS else None if name == "void" else ctypes.c_void_p


def new(name: str, *values: object) -> Any:
    return ctype(name)(*values)


def export(library: str, name: str) -> Any:
    return ctypes.WinDLL(library, use_last_error=True, winmode=_LOAD_LIBRARY_SEARCH_SYSTEM32)[name]


@cache
def bound(name: str) -> tuple[Any, str]:
    library = next(library for library, functions in d.FUNCTIONS.items() if name in functions)
    result, arguments, failure = d.FUNCTIONS[library][name]
    try:
        function = export(library, name)
    except (OSError, AttributeError):
        raise error(name, ERROR_CALL_NOT_IMPLEMENTED) from None
    function.restype, function.argtypes = ctype(result), [ctype(each) for each in arguments.split(", ") if each]
    return function, failure


def error(name: str, code: int) -> OSError:
    return OSError(None, ctypes.FormatError(code).strip().rstrip(".") + f" ({code & 0xFFFFFFFF})", name, code)


def call(name: str, *args: object) -> int:
    """Call a function of Windows. A ctypes value goes by reference, so that Windows can fill it in."""
    function, failure = bound(name)
    by_reference = (ctypes.Structure, ctypes._SimpleCData)
    result = function(*(ctypes.byref(arg) if isinstance(arg, by_reference) else arg for arg in args)) or 0
    if (failure == d.ZERO and not result) or (failure == d.ONES and result == function.restype(-1).value):
        raise error(name, ctypes.get_last_error())
    if (failure == d.CODE and result) or (failure == d.HRESULT and result < 0):
        raise error(name, result & 0xFFFF if result >> 16 & 0xFFFF == _FACILITY_WIN32 else result)
    return result


def owned(stack: ExitStack, value: int | None, release: str = "CloseHandle") -> int:
    stack.callback(call, release, value)
    return value or 0


def system_folder() -> str:
    """Ask Windows for System32. The environment will not do, as a policy can set it."""
    text = ctypes.create_unicode_buffer(MAX_TEXT)
    call("GetSystemDirectoryW", text, MAX_TEXT)
    return text.value


def final_path(handle: int) -> str:
    text = ctypes.create_unicode_buffer(MAX_TEXT)
    call("GetFinalPathNameByHandleW", handle, text, MAX_TEXT, 0)
    return text.value
