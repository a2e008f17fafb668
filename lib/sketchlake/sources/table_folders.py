"""Detects the folders of table formats. They must not be read as plain files.

Such a folder also contains deleted rows, and files of writes that were never committed.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import unquote

from pyarrow import fs

from sketchlake.errors import UserError

STREAM_LOG = "_spark_metadata"
# The entries that identify the root folder of each table format.
_ROOT_ENTRIES = {
    "Delta": {"_delta_log"},
    "Hudi": {".hoodie"},
    "Iceberg": {"metadata"},
    "Paimon": {"snapshot", "manifest", "schema"},
}


def refuse_table(system: fs.FileSystem, folder: str, names: Collection[str]) -> None:
    """Raise if the folder is the root of a table. `names` are the entries of the folder."""
    kind = next((kind for kind, signs in _ROOT_ENTRIES.items() if signs <= set(names)), None)
    if kind == "Iceberg" and not any(".metadata.json" in name for name in _names(system, f"{folder}/metadata")):
        kind = None
    if any(re.fullmatch(r"(delete_)?delta_\d{7}_\d{7}(_\d+)?", name) for name in names):
        kind = "transactional Hive"
    if kind == "Delta":
        raise UserError(
            f"{folder} is a Delta table, whose files include deleted rows. Name it as `path`, "
            "and choose a part of it with `where`."
        )
    if kind:
        raise UserError(
            f"{folder} is a table in the {kind} format, whose files include deleted and uncommitted rows. "
            "In place of `path`, set `table` to its name in Spark's catalog."
        )


def enclosing_stream(system: fs.FileSystem, folder: str) -> str | None:
    """Raise if the folder is inside a table. If it is inside the output of a Spark stream, return that folder."""
    signs = [STREAM_LOG, *(sign for own in _ROOT_ENTRIES.values() for sign in own)]
    # A table keeps its files in partitions, under a short prefix, or in `data`. Hudi's partitions may have any names.
    is_hudi = _exists(system, f"{folder}/.hoodie_partition_metadata")
    while True:
        folder, _, name = folder.rpartition("/")
        if not folder or not (is_hudi or re.fullmatch(r".+=.*|\w{1,4}|[\d-]+|bucket-\d+|_change_data", name)):
            return None
        present = [sign for sign in signs if _exists(system, f"{folder}/{sign}")]
        refuse_table(system, folder, present)
        if STREAM_LOG in present:
            return folder


def committed_names(system: fs.FileSystem, folder: str) -> set[str]:
    """Return the files that a Spark stream has committed. A retried task leaves other files with the same rows."""
    log = f"{folder}/{STREAM_LOG}"
    batches = {name: int(name.split(".")[0]) for name in _names(system, log) if re.fullmatch(r"\d+(\.compact)?", name)}
    first = max((number for name, number in batches.items() if name.endswith(".compact")), default=0)
    committed = set()
    for name in (name for name, number in batches.items() if number >= first):
        with system.open_input_stream(f"{log}/{name}", compression=None) as stream:
            entries = stream.read().splitlines()[1:]  # The first line is the version.
        try:
            committed |= {unquote(json.loads(entry)["path"]).rpartition("/")[2] for entry in entries}
        except (ValueError, KeyError):
            raise UserError(f"{log}/{name} is damaged, so the committed files are unknown. Restore it.") from None
    return committed


def _names(system: fs.FileSystem, folder: str) -> list[str]:
    with suppress(NotADirectoryError):
        return [info.base_name for info in system.get_file_info(fs.FileSelector(folder, allow_not_found=True))]
    return []


def _exists(system: fs.FileSystem, path: str) -> bool:
    with suppress(OSError):  # The user may have no access to the parent folders.
        return system.get_file_info(path).type != fs.FileType.NotFound
    return False
