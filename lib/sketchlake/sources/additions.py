"""Detects that a source is the same as in an earlier run, except for new files. It compares checksums of bytes."""

import hashlib
from dataclasses import dataclass

import pyarrow as pa
from isal import isal_zlib

from sketchlake import storage
from sketchlake.engine.channels import Channel, Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import DirectSource, Source, reading

_CHECKSUMS = Channel("checksums", file=pa.string(), checksum=pa.int64())


@dataclass(frozen=True)
class Inventory:
    reading: str  # the config, which also decides what rows the files give
    files: list[tuple[str, int, int]]  # location, size and checksum, oldest first

    @classmethod
    def of(cls, engine: Engine, source: Source) -> "Inventory":
        """The inventory is empty if the source's files cannot be read separately."""
        has_separate_files = isinstance(source, DirectSource) and source.is_direct and not source.sql_for_spark
        files = source.files if has_separate_files else []
        found = Messages.of_pieces(engine, files, _checksums).collect(_CHECKSUMS)[0]
        checksums = dict(zip(*found.to_pydict().values(), strict=True))
        ordered = sorted(files, key=lambda file: (file.modified, file.location))
        return cls(
            source.config.model_dump_json() + source.config.zone,
            [(each.location, each.size, checksums[each.location]) for each in ordered],
        )

    def digest(self, files: int | None = None) -> str:
        """Return a digest of the oldest `files` files, or of all files."""
        chosen = sorted(self.files[:files])
        return f"{len(chosen)}-{hashlib.sha256(repr((self.reading, chosen)).encode()).hexdigest()[:32]}"

    def files_of(self, digest: str) -> frozenset[str]:
        """Return the files that had this digest, or nothing if any of them has changed or is missing.

        We assume that they are the oldest files. The digest then proves whether that is true.
        """
        count = int(digest.partition("-")[0] or 0)
        return frozenset(file[0] for file in (self.files[:count] if self.digest(count) == digest else []))


def _checksums(files: list[InputFile]) -> Outbox:
    checksums = []
    for file in files:
        (system, path) = storage.filesystem(file.location)
        checksum = 0
        with reading(file.location), system.open_input_stream(path, compression=None) as stream:
            while block := stream.read_buffer(1 << 20):
                checksum = isal_zlib.crc32(block, checksum)
        checksums.append(checksum)
    return _CHECKSUMS.to(0, {"file": [file.location for file in files], "checksum": checksums})
