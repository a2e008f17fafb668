"""Makes sure that a job's --out is not inside an input or a warehouse table."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from sketchlake import storage
from sketchlake.errors import UserError
from sketchlake.sources.files import base_folder


def check_apart(location: str, is_file: bool, paths: Iterable[str]) -> None:
    """`paths` are the warehouse's tables and the inputs. An input may be a glob."""
    if any(_is_part_of(location, is_file, path) for path in paths):
        raise UserError(f"{location} is part of an input or of a warehouse table. Choose another --out.")


def _is_part_of(location: str, is_file: bool, path: str) -> bool:
    """Whether a job that reads `path` would also read the output."""
    pattern = path.replace("**/", "*")
    if storage.is_within(location, path) or fnmatchcase(location, pattern) or fnmatchcase(location, f"{pattern}/*"):
        return True
    if is_file or not re.search(r"[*?\[].*/|\*\*", path):
        return False
    return storage.is_within(location, base_folder(path))  # a glob over folders would look into the Delta table
