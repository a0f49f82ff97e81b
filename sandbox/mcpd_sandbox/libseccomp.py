"""The few functions of libseccomp that build a filter, as seccomp_rule_add(3) describes them."""

import ctypes
import functools
import os
import tempfile
from collections.abc import Iterable

from mcpd_sandbox.errors import SandboxError

ALLOW = 0x7FFF0000
NOTIFY = 0x7FC00000
EQUAL, GREATER, MASKED_EQUAL = 4, 6, 7


def fail_with(number: int) -> int:
    return 0x00050000 | number


class Rule:
    """Each condition is an argument's position, how it is compared, and one or two values."""

    def __init__(self, action: int, call: str | int, *conditions: tuple[int, ...]) -> None:
        self.action = action
        self.call = call
        self.conditions = conditions


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError as error:
        raise SandboxError(
            f"libseccomp cannot be loaded ({error})",
            "install libseccomp2 (Debian, Ubuntu) or libseccomp (Fedora)",
        ) from error
    library.seccomp_init.restype = ctypes.c_void_p
    return library


def number_of(call: str) -> int | None:
    """None if this architecture lacks the call. Raises SandboxError."""
    number: int = _library().seccomp_syscall_resolve_name(call.encode())
    if number == -1:
        raise SandboxError(f"libseccomp does not know {call}", "upgrade it to 2.5 or later")
    return number if number >= 0 else None


def compile_filter(rules: Iterable[Rule]) -> bytes:
    """BPF that allows whatever no rule covers. A call through a foreign ABI kills the caller."""
    library = _library()
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(ALLOW)))
    try:
        for rule in rules:
            number = number_of(rule.call) if isinstance(rule.call, str) else rule.call
            if number is not None:
                count = len(rule.conditions)
                array = (_Comparison * count)(*(_Comparison(*each) for each in rule.conditions))
                _check(library.seccomp_rule_add_array(context, rule.action, number, count, array))
        with tempfile.TemporaryFile() as exported:
            _check(library.seccomp_export_bpf(context, exported.fileno()))
            exported.seek(0)
            return exported.read()
    finally:
        library.seccomp_release(context)


def _check(result: int) -> None:
    if result < 0:
        cause = f"libseccomp cannot build the filter: {os.strerror(-result)}"
        raise SandboxError(cause, "upgrade it to 2.5 or later")
