"""Kernels that numba compiles: each for one signature, and all before the first request.

numba caches a kernel by its own file and the processor, and misses an edit to any other file. So a kernel calls only
what its own file defines.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}  # A division by 0 gives an infinity.

_waiting: list[tuple[Any, str]] = []
_lock = threading.Lock()


def kernel(arguments: str, *, nogil: bool = False) -> Callable[[F], F]:
    """`arguments` are numba's types. Only a long kernel should give up the GIL, since getting it back can take 5 ms.

    A kernel may allocate by `np.empty` alone. numpy's other constructors each take half a second to compile.
    """

    def register(function: F) -> F:
        # Counting references to arrays takes a good part of the time to compile, and only new arrays need it.
        options = {**_OPTIONS, "nogil": nogil, "_nrt": "empty" in function.__code__.co_names}
        try:
            dispatcher = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder can be written, so each start compiles afresh.
            dispatcher = numba.njit(**options)(function)
        _waiting.append((dispatcher, f"({arguments},)"))
        return cast(F, dispatcher)

    return register


def subroutine(function: F) -> F:
    """A function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))  # type: ignore[call-overload]


def compile_kernels() -> None:
    """All that are imported. Other types then raise at once, where compiling for them would stall a robot."""
    with _lock:
        while _waiting:
            dispatcher, signature = _waiting.pop()
            dispatcher.compile(signature)
            dispatcher.disable_compile()
