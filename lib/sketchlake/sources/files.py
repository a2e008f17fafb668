"""Finds the files that a source's path names, and their format."""

import codecs
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from sketchlake import storage
from sketchlake.errors import UserError
from sketchlake.file_formats import BY_SUFFIX, FORMATS, Format, Scope, format_names
from sketchlake.sources.table_folders import STREAM_LOG, committed_names, enclosing_stream, refuse_table

_MOST_OPENED_FILES = 16
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_NOT_DATA = (".md", ".crc", ".toml", ".shx", ".dbf", ".prj", ".cpg", ".qix", ".qmd", ".sbn", ".sbx", ".shp.xml")


@dataclass(frozen=True)
class InputFile:
    location: str
    size: int
    partitions: dict[str, str | None] = field(default_factory=dict)  # from its key=value folders
    modified: int = 0
    day: date | None = None  # from folders such as 2026/03/01

    @property
    def codec(self) -> str | None:
        return _CODECS.get(PurePosixPath(self.location).suffix.lower())

    @property
    def suffix(self) -> str:
        """The suffix that shows the format, such as `.csv` for `a.csv.gz`."""
        path = PurePosixPath(self.location.lower())
        return (path.with_suffix("") if self.codec else path).suffix

    def open(self) -> pa.NativeFile:
        """Open the file as a stream of decompressed bytes."""
        system, path = storage.filesystem(self.location)
        return system.open_input_stream(path, compression=self.codec)

    def open_seekable(self) -> pa.NativeFile:
        system, path = storage.filesystem(self.location)
        return system.open_input_file(path)


def is_delta_table(location: str) -> bool:
    return storage.file_info(f"{location}/_delta_log").type == fs.FileType.Directory


def base_folder(location: str) -> str:
    """Return the folder in which partitions start. For a glob, it is the folder before the first wildcard."""
    kind = storage.file_info(location).type
    if kind == fs.FileType.Directory:
        return location
    fixed = location if kind == fs.FileType.File else re.split(r"[*?\[]", location)[0]
    return fixed.rpartition("/")[0] or "/"


def list_files(location: str) -> list[InputFile]:
    """List the files, sorted by name. As in Spark, empty files and names that begin with `_` or `.` are left out."""
    info = storage.file_info(location)
    if info.type == fs.FileType.File:
        if not info.size:
            raise UserError(f"{location} is empty. Export it again.")
        return [InputFile(location, info.size)]
    base = base_folder(location)
    pattern = location[len(base) :].strip("/").split("/") if base != location else []
    system, root = storage.filesystem(base)
    root = root.rstrip("/")
    stream = enclosing_stream(system, root)
    found = _walk(system, root, pattern, committed_names(system, stream) if stream else None)
    files = []
    for info in found if storage.is_remote(location) else _without_links(found):
        relative = info.path[len(root) :].strip("/")
        if info.size and not relative.lower().endswith(_NOT_DATA):
            own = f"{base.rstrip('/')}/{relative}"
            files.append(InputFile(own, info.size, _partitions(relative), info.mtime_ns or 0, _folder_day(relative)))
    if not files:
        raise UserError(f"No files at {location}. Check `path`: it is relative to the config file.")
    return sorted(files, key=lambda file: file.location)


def _walk(
    system: fs.FileSystem, folder: str, pattern: list[str], committed: set[str] | None, above: tuple[str, ...] = ()
) -> list[fs.FileInfo]:
    """Return the files that match the parts of a glob, and all files under the folders that match."""
    real = os.path.realpath(folder) if isinstance(system, fs.LocalFileSystem) else folder
    if any(storage.is_within(each, real) for each in above):
        return []  # A symbolic link has led back to a parent folder.
    infos = system.get_file_info(fs.FileSelector(folder or "/", allow_not_found=True))
    names = [info.base_name for info in infos]
    refuse_table(system, folder, names)
    committed = committed_names(system, folder) if STREAM_LOG in names else committed
    found = []
    for info in infos:
        if info.base_name.startswith(("_", ".", "~$")) and "=" not in info.base_name:
            continue
        rest = pattern[1:] if pattern[:1] == ["**"] else pattern
        if rest and not fnmatchcase(info.base_name, rest[0]):
            if rest is not pattern and not info.is_file:
                found += _walk(system, info.path, pattern, committed, (*above, real))
        elif not info.is_file:
            found += _walk(system, info.path, rest[1:], committed, (*above, real))
        elif len(rest) <= 1 and (committed is None or info.base_name in committed):
            found.append(info)
    return found


def _without_links(found: list[fs.FileInfo]) -> list[fs.FileInfo]:
    """Keep each file once, even if links such as `latest` also point to it. Its real name is preferred."""
    by_target: dict[str, fs.FileInfo] = {}
    for info in sorted(found, key=lambda info: info.path):
        target = os.path.realpath(info.path)
        if target not in by_target or target == info.path:
            by_target[target] = info
    return list(by_target.values())


def _folder_day(relative: str) -> date | None:
    if written := re.search(r"(?:^|/)(\d{4})/(\d\d)/(\d\d)/", relative):
        with suppress(ValueError):
            return date(*map(int, written.groups()))
    return None


def _partitions(relative: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in relative.split("/")[:-1] if "=" in folder)
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, _, v in pairs}


def common_format(files: list[InputFile], scope: Scope) -> Format:
    """Detect the format from the file names. For files without a known suffix, look at the first bytes of a few."""
    examples = {BY_SUFFIX[file.suffix]: file.location for file in files if file.suffix in BY_SUFFIX}
    unnamed = [file for file in files if file.suffix not in BY_SUFFIX]
    for file in unnamed[:: len(unnamed) // _MOST_OPENED_FILES + 1]:
        with file.open() as stream:
            opening = b"".join(stream.read(256).removeprefix(codecs.BOM_UTF8).split())
        found = next((each for each in FORMATS if opening.startswith(each.openings)), None)
        if found is None:
            raise UserError(
                f"Cannot tell the format of {file.location}. Set `format` to one of {', '.join(format_names(scope))}, "
                "or leave the file out with a glob in `path`."
            )
        examples[found] = file.location
    if len(examples) > 1:
        raise UserError(
            f"The input mixes formats: {' and '.join(examples.values())}. "
            "Choose one with a glob in `path`, such as logs/**/*.parquet."
        )
    return next(iter(examples))
