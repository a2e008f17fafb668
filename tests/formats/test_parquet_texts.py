"""Text that DuckDB decodes is the same as text that PyArrow decodes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sketchlake.formats import parquet_texts
from sketchlake.formats.parquet import ParquetReader, open_parquet
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Piece, Request

ROWS = 9000
GROUP_ROWS = 3000


@pytest.fixture(autouse=True)
def small_files_suit(monkeypatch):
    monkeypatch.setattr(parquet_texts, "_LEAST_CHUNK_BYTES", 1)
    monkeypatch.setattr(parquet_texts, "_FOOTER_COST", 0)
    monkeypatch.setattr("sketchlake.formats.parquet._BATCH_ROWS", 700)


def ids():
    rng = np.random.default_rng(0)
    return [rng.bytes(20).hex().encode() if row % 50 else None for row in range(ROWS)]


def write(path, columns):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=GROUP_ROWS, use_dictionary=False)
    return InputFile(str(path), path.stat().st_size)


def suits(file, leaf):
    with open_parquet(file) as parquet:
        return parquet_texts.suits_duckdb(file.location, parquet, 0, leaf)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("is_valid", [True, False])
@pytest.mark.parametrize("names", [["uid"], ["uid", "number"]])
def test_the_chosen_row_groups_have_the_same_texts(tmp_path, monkeypatch, kind, is_valid, names):
    if is_valid:
        monkeypatch.delattr(parquet_texts, "islice")  # so that PyArrow cannot take over
    values = ids()
    values[8500] = "é".encode() if is_valid else b"\xff"
    texts = pa.array(values, pa.binary()).view(pa.string()).cast(kind)
    columns = {"nested": [{"a": 1, "b": "x"}] * ROWS, "number": np.arange(ROWS), "uid": texts}
    file = write(tmp_path / "uid=it's" / "a.parquet", columns)
    assert suits(file, 3)
    batches = list(ParquetReader(Request(required=names), may_use_duckdb=True).read(Piece(file, file.size, [0, 2])))
    expected = pa.record_batch(columns).take(np.r_[:GROUP_ROWS, 2 * GROUP_ROWS : ROWS])
    for name in names:
        assert pa.concat_arrays([batch.columns[name] for batch in batches]).equals(expected[name])


def test_pyarrow_keeps_what_duckdb_would_misread(tmp_path):
    texts = pa.array(ids(), pa.string())
    assert suits(write(tmp_path / "a.parquet", {"uid": texts}), 0)
    assert not suits(write(tmp_path / "[a].parquet", {"uid": texts}), 0)
    assert not suits(write(tmp_path / "b.parquet", {"uid": texts, "File_Row_Number": np.zeros(ROWS)}), 0)
    assert not suits(write(tmp_path / "c.parquet", {"user": pa.StructArray.from_arrays([texts], ["id"])}), 0)
    assert not suits(write(tmp_path / "d.parquet", {"uid": texts.cast(pa.binary())}), 0)
