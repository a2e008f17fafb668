"""Finds the files that a source's path names, and their format."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from sketchlake import storage
from sketchlake.errors import UserError

_FORMATS = {
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xls": "xlsx",
    ".ods": "xlsx",
    ".geoparquet": "parquet",
    ".geojson": "geojson",
    ".geojsonl": "geojson",
    ".gpkg": "geopackage",
    ".shp": "shapefile",
}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_NOT_DATA = (".md", ".crc", ".toml", ".shx", ".dbf", ".prj", ".cpg", ".qix", ".qmd", ".sbn", ".sbx", ".shp.xml")


@dataclass(frozen=True)
class InputFile:
    location: str
    size: int
    partitions: dict[str, str | None] = field(default_factory=dict)  # from its key=value folders
    modified: int = 0

    @property
    def codec(self) -> str | None:
        return _CODECS.get(PurePosixPath(self.location).suffix.lower())

    @property
    def suffix(self) -> str:
        """The one that tells the format: `.csv` for `a.csv.gz`."""
        path = PurePosixPath(self.location.lower())
        return (path.with_suffix("") if self.codec else path).suffix

    def open(self) -> pa.NativeFile:
        """Its bytes, decompressed."""
        system, path = storage.filesystem(self.location)
        return system.open_input_stream(path, compression=self.codec)


def is_delta_table(location: str) -> bool:
    return storage.file_info(f"{location}/_delta_log").type == fs.FileType.Directory


def base_folder(location: str) -> str:
    """The folder under which partitions are looked for: the path itself, or a glob's fixed start."""
    kind = storage.file_info(location).type
    if kind == fs.FileType.Directory:
        return location
    fixed = location if kind == fs.FileType.File else re.split(r"[*?\[]", location)[0]
    return fixed.rpartition("/")[0] or "/"


def list_files(location: str) -> list[InputFile]:
    """Files in name order. Empty ones, and names that begin with `_` or `.`, are left out, as in Spark."""
    info = storage.file_info(location)
    if info.type == fs.FileType.File:
        if not info.size:
            raise UserError(f"{location} is empty. Export it again.")
        return [InputFile(location, info.size)]
    base = base_folder(location)
    pattern = location[len(base) :].strip("/").split("/") if base != location else []
    system, root = storage.filesystem(base)
    files = []
    for info in _walk(system, root, pattern):
        relative = info.path[len(root) :].strip("/")
        if info.size and not relative.lower().endswith(_NOT_DATA):
            files.append(
                InputFile(f"{base.rstrip('/')}/{relative}", info.size, _partitions(relative), info.mtime_ns or 0)
            )
    if not files:
        raise UserError(f"No files at {location}. Check `path`: it is relative to the config file.")
    return sorted(files, key=lambda file: file.location)


def _walk(system: fs.FileSystem, folder: str, pattern: list[str]) -> list[fs.FileInfo]:
    """Files that match a glob's parts, and all that is under the folders that match."""
    found = []
    for info in system.get_file_info(fs.FileSelector(folder, allow_not_found=True)):
        if info.base_name == "_delta_log":
            raise UserError(f"{folder} is a Delta table, whose files include deleted rows. Name it as `path`.")
        if info.base_name.startswith(("_", ".", "~$")) and "=" not in info.base_name:
            continue
        rest = pattern[1:] if pattern[:1] == ["**"] else pattern
        if rest and not fnmatchcase(info.base_name, rest[0]):
            if rest is not pattern and not info.is_file:
                found += _walk(system, info.path, pattern)
        elif not info.is_file:
            found += _walk(system, info.path, rest[1:])
        elif len(rest) <= 1:
            found.append(info)
    return found


def _partitions(relative: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in relative.split("/")[:-1] if "=" in folder)
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, _, v in pairs}


def common_format(files: list[InputFile]) -> str:
    examples = {_FORMATS.get(file.suffix): file.location for file in files}
    if None in examples:
        raise UserError(
            f"Cannot tell the format of {examples[None]}. Set `format` to parquet, csv, tsv or json, "
            "or leave the file out with a glob in `path`."
        )
    if len(examples) > 1:
        raise UserError(
            f"The input mixes formats: {' and '.join(examples.values())}. "
            "Choose one with a glob in `path`, such as logs/**/*.parquet."
        )
    return str(next(iter(examples)))
