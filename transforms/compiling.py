"""Compiles kernels with Numba, and caches them on disk where that is possible.

Numba's cache notices changes only to a kernel's own file, so keep a kernel and its helpers in one file.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target


class _OptionalCache(FunctionCache):
    """A cache that is full, read-only or damaged only makes the kernel compile again."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def start_numba() -> None:
    """Loads the parts of Numba that it would otherwise load with the first kernel."""
    cpu_target.target_context.refresh()


def kernel(signature: str | None = None, *, nogil: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `numba.njit(cache=True)`, but it also works where nothing can be cached."""

    def compile_function(function: Callable[..., Any]) -> Any:
        dispatcher = njit(nogil=nogil, **options)(function)
        # Numba raises this when it finds no folder to write to.
        with suppress(RuntimeError):
            dispatcher._cache = _OptionalCache(function)
        if signature:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return compile_function
