"""Tells whether a source is an earlier one with files added, by the files' bytes and without parsing them."""

import hashlib
import zlib
from dataclasses import dataclass

import pyarrow as pa

from sketchlake import storage
from sketchlake.engine.channels import Channel, Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import DirectSource, Source, reading

_CHECKSUMS = Channel("checksums", file=pa.string(), checksum=pa.int64())


@dataclass(frozen=True)
class Inventory:
    reading: str  # all else that decides what rows the files give
    files: list[tuple[str, int, int]]  # location, size and checksum, oldest first

    @classmethod
    def of(cls, engine: Engine, source: Source) -> "Inventory":
        """Empty for a source whose files cannot be read apart."""
        is_apart = isinstance(source, DirectSource) and source.is_direct and not source.sql_for_spark
        files = source.files if is_apart else []
        found = Messages.of_pieces(engine, files, _checksums).collect(_CHECKSUMS)[0]
        checksums = dict(zip(*found.to_pydict().values(), strict=True))
        ordered = sorted(files, key=lambda file: (file.modified, file.location))
        return cls(
            source.config.model_dump_json() + source.config.zone,
            [(each.location, each.size, checksums[each.location]) for each in ordered],
        )

    def digest(self, files: int | None = None) -> str:
        """Of so many of the oldest files, or of all."""
        chosen = sorted(self.files[:files])
        return f"{len(chosen)}-{hashlib.sha256(repr((self.reading, chosen)).encode()).hexdigest()[:32]}"

    def files_of(self, digest: str) -> frozenset[str]:
        """Those that had this digest, if all of them are still there unchanged. Times only suggest which they are."""
        count = int(digest.partition("-")[0] or 0)
        return frozenset(file[0] for file in (self.files[:count] if self.digest(count) == digest else []))


def _checksums(files: list[InputFile]) -> Outbox:
    checksums = []
    for file in files:
        (system, path), checksum = storage.filesystem(file.location), 0
        with reading(file.location), system.open_input_stream(path, compression=None) as stream:
            while block := stream.read_buffer(1 << 20):
                checksum = zlib.crc32(block, checksum)
        checksums.append(checksum)
    return _CHECKSUMS.to(0, {"file": [file.location for file in files], "checksum": checksums})
