"""Keeping BLAS to one thread, for work in many small products.

Its threads gain little on those. If other work holds the cores, they wait for each other, and take ten times
as long.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)  # finding them takes milliseconds
_lock, _limit = threading.Lock(), ExitStack()
_users: list[None] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is the whole process's, so the last thread to leave lifts it."""
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users.append(None)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _limit.close()
