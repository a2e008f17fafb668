"""Loads a compiled kernel from disk without starting Numba's compiler.

Before Numba loads a cached kernel, it imports everything that it would need to compile one, including SciPy's linear
algebra. That takes a third of a second in each process. A cached kernel needs only Numba's memory allocator. If the
cache lacks a kernel, the compiler imports the rest by itself.
"""

from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys


class _WithoutEmptyEnvironments(CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, cres: Any) -> Any:
        """Numba stores an environment for each function that a kernel calls, and imports that function's module to
        load it. Compiled code reads an environment only for its constants."""
        *parts, environments = super().reduce(cres)
        return (*parts, tuple(environment for environment in environments if environment.consts))


class KernelCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _WithoutEmptyEnvironments

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
