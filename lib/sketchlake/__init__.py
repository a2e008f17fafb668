"""Audiences, similar articles, nearby places and matched merchants, from Spark jobs to Delta tables."""

from __future__ import annotations

import os
import tempfile
from typing import TYPE_CHECKING, Any

from sketchlake.errors import UserError

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from sketchlake.lake import Lake

# Numba fails if it has no folder for its cache. This happens on an executor whose folders are all read-only.
if "NUMBA_CACHE_DIR" not in os.environ and not any(
    os.access(each, os.W_OK) for each in (__path__[0], os.environ.get("HOME", "/"))
):
    os.environ["NUMBA_CACHE_DIR"] = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.mkdtemp()

# Arrow's allocator gives free memory back to the system almost at once, and the next stage of a job must then wait for
# new pages. This delay is in milliseconds. It has an effect only if PyArrow is imported later.
os.environ.setdefault("MIMALLOC_PURGE_DELAY", "60000")

__all__ = ["UserError", "open"]


def open(config_path: str | Path | Mapping[str, Any] = "sketchlake.toml") -> Lake:
    """Return an object that has every job and question as a method.

    The config is the path of a TOML file, or a dict with the same keys.
    """
    # These imports are slow. Spark's workers also load this package, and they do not need them.
    from sketchlake.config_file import load_config
    from sketchlake.lake import Lake

    return Lake(load_config(config_path))
