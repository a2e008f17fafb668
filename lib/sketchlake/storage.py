"""Works with local paths and URIs, and converts them to the forms that PyArrow, delta-rs and Spark need."""

import functools
import os
import re
import uuid
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pyarrow import ArrowException, fs

from sketchlake.errors import UserError

_ROOT = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://[^/]*")


def is_remote(location: str) -> bool:
    return _ROOT.match(location) is not None


def absolute(location: str, base: Path) -> str:
    """Return an absolute local path, or a remote URI. A `file:` URI becomes a path."""
    if location.startswith("file:"):
        return str(Path(unquote(urlsplit(location).path)))
    if is_remote(location):
        return location.rstrip("/")
    return str((base / Path(location).expanduser()).resolve())


def filesystem(location: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds an absolute location, and the path within it."""
    root = _ROOT.match(location)
    if root is None:
        return fs.LocalFileSystem(), location
    system, prefix = _remote_root(root.group())
    return system, prefix + location[root.end() :]


def s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


@functools.cache
def _remote_root(root: str) -> tuple[fs.FileSystem, str]:
    try:
        endpoint = s3_endpoint()
        if endpoint and re.match("s3[an]?:", root):  # `from_uri` would ask AWS for the bucket's region.
            region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
            return fs.S3FileSystem(endpoint_override=endpoint, region=region), root.partition("://")[2]
        system, prefix = fs.FileSystem.from_uri(re.sub(r"^s3[an]:", "s3:", root) + "/")
    except (ArrowException, OSError) as error:
        raise UserError(
            f"Cannot reach {root}: {error}. Use a local path, or an s3, gs, abfss or hdfs URI "
            "whose credentials are in the environment."
        ) from None
    return system, prefix.rstrip("/")


def file_info(location: str) -> fs.FileInfo:
    system, path = filesystem(location)
    return system.get_file_info(path)


def exists(location: str) -> bool:
    return file_info(location).type != fs.FileType.NotFound


def read(location: str) -> bytes:
    system, path = filesystem(location)
    with system.open_input_stream(path, compression=None) as stream:
        return stream.read()


def write(location: str, content: bytes) -> None:
    """Write the file atomically, so that a reader never sees a part of it."""
    system, path = filesystem(location)
    draft = f"{path}.{uuid.uuid4().hex}.tmp"
    try:
        system.create_dir(path.rpartition("/")[0])
        with system.open_output_stream(draft, compression=None) as stream:
            stream.write(content)
        system.move(draft, path)
    except OSError as error:
        raise UserError(f"Cannot write {location}: {error}. Name another file.") from None


def is_within(location: str, folder: str) -> bool:
    return f"{location}/".startswith(f"{folder.rstrip('/')}/")


def spark_path(location: str) -> str:
    """Return the location with a scheme, because the default file system of a cluster is not the local one."""
    return re.sub(r"^s3:", "s3a:", location) if is_remote(location) else f"file:{location}"
