"""Keeps a look-up table on disk, beside the compiled kernels, so that only the first process has to make it.

A table may depend only on its function's arguments, on the files in `_SOURCES` and on installed packages. A change to
any of these gives the table's file another name.
"""

import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from sketchlake.arrays.buffers import Array

Maker = TypeVar("Maker", bound=Callable[..., Array])

_PACKAGE = Path(__file__).parent.parent
_SOURCES = ("arrays/*.py", "text/*.py", "merchants/parsing/*.py", "merchants/parsing/words/*")
_KEPT_VERSIONS = 4  # of each table


def cached_on_disk(make: Maker) -> Maker:
    """Like `functools.cache`, for a function that returns an array. Each argument's `repr` must identify it."""

    @functools.cache
    @functools.wraps(make)
    def load(*arguments: Hashable) -> Array:
        folder = _folder()
        name = f"{make.__module__}.{make.__name__}"
        version = hashlib.sha256(repr((arguments, _installed())).encode()).hexdigest()[:32]
        path = folder / f"{name}-{version}.npy"
        with suppress(OSError, ValueError, EOFError):
            # Only the pages that are used are read. The mode "c" gives a writable array, as `make` does, so that
            # no kernel is compiled twice.
            return np.asarray(np.load(path, mmap_mode="c"))
        table = make(*arguments)
        with suppress(OSError):  # the folder may be read-only or full
            _save(table, path)
            for outdated in sorted(folder.glob(f"{name}-*.npy"), key=os.path.getmtime)[:-_KEPT_VERSIONS]:
                outdated.unlink()
        return table

    return cast(Maker, load)


def _folder() -> Path:
    """The same places as Numba chooses for its own cache."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen)
    return _PACKAGE / "__pycache__" if os.access(_PACKAGE, os.W_OK) else Path("~/.cache/numba").expanduser()


@functools.cache
def _installed() -> list[object]:
    """Identifies Python, the version of each installed package, and the files that tables are made from."""
    libraries = Path(np.__file__).parent.parent
    versions = sorted(name for name in os.listdir(libraries) if name.endswith(".dist-info"))  # noqa: PTH208
    files = [file for pattern in _SOURCES for file in sorted(_PACKAGE.glob(pattern))]
    return [sys.version, versions, [(stat.st_mtime_ns, stat.st_size) for stat in map(os.stat, files)]]


def _save(table: Array, path: Path) -> None:
    """Other processes see the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
        draft = Path(drafts) / path.name
        np.save(draft, table)
        draft.replace(path)
