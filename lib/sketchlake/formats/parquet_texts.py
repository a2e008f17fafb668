"""Lets DuckDB decode the text columns that it decodes faster than PyArrow does.

Most of the time to read ids or prose goes into undoing Snappy, which DuckDB does twice as fast. But it must then copy
each text into an Arrow array. So it wins only if the texts are long, and Snappy has cut them into many short matches.
"""

import functools
import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sketchlake import storage

if TYPE_CHECKING:
    import duckdb

_LEAST_CHUNK_BYTES = 8 << 20
_LEAST_TEXT_BYTES = 32
# Snappy leaves this share of hexadecimal ids, UUIDs and prose. URLs have longer matches, and base64 has almost none.
_COMPRESSED_SHARES = (0.5, 0.92)
_FOOTER_COST = 200  # Each query parses the footer again, and a byte of it takes as long as so many bytes of text.
_REUSED_BYTES = 31 << 20
_ROW_NUMBER = "file_row_number"  # DuckDB adds this column, unless the file has one of that name.
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "async_threads": 0,
    "enable_external_file_cache": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def suits_duckdb(location: str, parquet: pq.ParquetFile, group: int, leaf: int) -> bool:
    chunk = parquet.metadata.row_group(group).column(leaf)
    size = chunk.total_uncompressed_size
    least_share, most_share = _COMPRESSED_SHARES
    return (
        chunk.compression == "SNAPPY"
        and size >= max(_LEAST_CHUNK_BYTES, _FOOTER_COST * parquet.metadata.serialized_size)
        and size >= _LEAST_TEXT_BYTES * chunk.num_values
        and least_share <= chunk.total_compressed_size / size <= most_share
        and _is_top_level_text(parquet, leaf)
        and not storage.is_remote(location)
        and not re.search(r"[*?\[]", location)  # DuckDB would take the path as a glob.
        and _ROW_NUMBER not in map(str.lower, parquet.schema_arrow.names)
    )


def _is_top_level_text(parquet: pq.ParquetFile, leaf: int) -> bool:
    column = parquet.schema.column(leaf)
    schema = parquet.schema_arrow
    place = schema.get_field_index(column.name) if column.name == column.path else -1
    return place >= 0 and schema.field(place).type in (pa.string(), pa.large_string())


def read_texts(location: str, parquet: pq.ParquetFile, group: int, column: str, rows: int) -> Iterator[pa.Array]:
    """A top-level text column of one row group, in batches of so many rows."""
    import duckdb

    schema = parquet.schema_arrow
    sizes = [parquet.metadata.row_group(number).num_rows for number in range(group + 1)]
    path = location.replace("'", "''")
    query = (
        f"SELECT #{schema.get_field_index(column) + 1} FROM read_parquet('{path}', hive_partitioning = false) "
        f"WHERE {_ROW_NUMBER} BETWEEN {sum(sizes[:-1])} AND {sum(sizes) - 1}"
    )
    batches_read = 0
    try:
        with _database(os.getpid()).cursor() as cursor:
            for batch in cursor.sql(query).to_arrow_reader(rows):
                yield batch.column(0).cast(schema.field(column).type)
                batches_read += 1
    except (duckdb.Error, pa.ArrowException, OSError):
        # DuckDB refuses some files that PyArrow accepts, such as those with invalid UTF-8.
        batches = parquet.iter_batches(rows, [group], [column], use_threads=False)
        yield from (batch.column(0) for batch in islice(batches, batches_read, None))


@functools.cache
def _database(_process: int) -> "duckdb.DuckDBPyConnection":
    """It has no threads of its own, so each task decodes on its own thread. A forked process gets a new one."""
    import duckdb

    # DuckDB allocates each batch with malloc, which would give the memory back to the system after every batch. Once
    # glibc's malloc has freed a block of this size, it keeps smaller blocks for reuse.
    np.empty(_REUSED_BYTES, np.uint8)
    database = duckdb.connect(config=_SETTINGS)
    database.execute("SET GLOBAL disable_parquet_prefetching = true")  # It reads a whole column into new memory.
    return database
