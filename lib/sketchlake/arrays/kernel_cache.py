"""Loads a compiled kernel from disk without starting Numba's compiler.

Before Numba loads a cached kernel, it imports everything that it would need to compile one, including SciPy's linear
algebra. That takes a third of a second in each process. A cached kernel needs only Numba's memory allocator. If the
cache lacks a kernel, the compiler imports the rest by itself.
"""

import functools
import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys


class _WithoutEmptyEnvironments(CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, cres: Any) -> Any:
        """Numba stores an environment for each function that a kernel calls, and imports that function's module to
        load it. Compiled code reads an environment only for its constants."""
        *parts, environments = super().reduce(cres)
        return (*parts, tuple(environment for environment in environments if environment.consts))


class KernelCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _WithoutEmptyEnvironments

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = (self._impl.locator.get_source_stamp(), _hash_of_all_kernels())
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except (OSError, EOFError, pickle.UnpicklingError):  # A damaged cache is emptied, and filled again.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # The kernel works without the cache, so a full disk need not stop the job.
            super().save_overload(sig, data)


@functools.cache
def _hash_of_all_kernels() -> str:
    """A cached kernel contains the kernels that it calls, but Numba notices only a change to the kernel's own file."""
    sources = (file.read_bytes() for file in sorted(Path(__file__).parent.parent.rglob("*.py")))
    with_kernels = (source for source in sources if b"numba" in source or b"arrays.processor" in source)
    return hashlib.sha256(b"".join(with_kernels)).hexdigest()
