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

# Numba refuses to run where it can store no compiled kernel, as on an executor whose folders are all read-only.
if "NUMBA_CACHE_DIR" not in os.environ and not any(
    os.access(each, os.W_OK) for each in (__path__[0], os.environ.get("HOME", "/"))
):
    os.environ["NUMBA_CACHE_DIR"] = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.mkdtemp()

__all__ = ["UserError", "open"]


def open(config_path: str | Path | Mapping[str, Any] = "sketchlake.toml") -> Lake:
    """The commands, as methods. The config is a file, or a dict of its keys."""
    # Imported here because Spark's workers load this package too, and need none of it.
    from sketchlake.config_file import load_config
    from sketchlake.lake import Lake

    return Lake(load_config(config_path))
