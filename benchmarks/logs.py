"""Generated tracking logs. The same arguments always give the same rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DIMENSIONS = {"site": 2000, "category": 50, "region": 47, "device": 3}
FIRST_SECOND = 1_767_225_600  # 2026-01-01 UTC
DAYS = 7
FILES = 28


def user_ids(users: int, rng: np.random.Generator) -> pa.Array:
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)[rng.integers(0, 16, users * 32, np.uint8)]
    fixed = pa.FixedSizeBinaryArray.from_buffers(pa.binary(32), users, [None, pa.py_buffer(digits)])
    return fixed.cast(pa.binary()).cast(pa.string())


def zipf_column(name: str, values: int, rows: int, rng: np.random.Generator) -> pa.Array:
    weights = np.cumsum(1 / np.arange(1, values + 1))
    ranks = np.searchsorted(weights, rng.random(rows) * weights[-1])
    return pa.array([f"{name}{rank}" for rank in range(values)]).take(ranks)


def write_log(
    folder: Path,
    events: int,
    users: int,
    dimensions: dict[str, int] = DIMENSIONS,
    in_time_order: bool = True,
    days: int = DAYS,
) -> Path:
    """Write Parquet files of `events` rows over so many days, unless the folder is there already."""
    if (folder / "_SUCCESS").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(2026)
    ids = user_ids(users, rng)
    span = days * 86_400_000_000
    for part in range(FILES):
        rows = events // FILES + (part < events % FILES)
        if in_time_order:
            micros = np.sort(rng.integers(span * part // FILES, span * (part + 1) // FILES, rows))
        else:
            micros = rng.integers(0, span, rows)
        columns = {
            "uid": ids.take(rng.integers(0, users, rows)),
            "ts": pa.array(FIRST_SECOND * 1_000_000 + micros, pa.timestamp("us", "UTC")),
            **{name: zipf_column(name, values, rows, rng) for name, values in dimensions.items()},
        }
        pq.write_table(pa.table(columns), folder / f"part-{part:02}.parquet")
    (folder / "_SUCCESS").touch()
    return folder
