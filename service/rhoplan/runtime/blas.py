"""Keeps numpy's linear algebra on one core.

OpenBLAS sizes its pool from the host rather than the container, and its threads spin after each call. A plan's
matrices are too small to gain from them.
"""

import threading
from functools import cache
from typing import Any

import numpy as np  # noqa: F401 (only a library that is loaded can be found)
from threadpoolctl import ThreadpoolController


def limit_process() -> None:
    """For a process that is all ours."""
    for library in _libraries():
        library.set_num_threads(1)


class _OneThread:
    """For a call in the user's process. The count is the whole process's, so the last call to end puts theirs back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._theirs: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._theirs = [(each, count) for each in _libraries() if (count := each.get_num_threads() or 1) > 1]
                for library, _ in self._theirs:
                    library.set_num_threads(1)
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                for library, count in self._theirs:
                    library.set_num_threads(count)


one_thread = _OneThread()


@cache
def _libraries() -> list[Any]:
    """Finding them takes milliseconds."""
    return ThreadpoolController().select(user_api="blas").lib_controllers
