"""A new process loads kernels and look-up tables from disk, and imports no more than it needs."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sketchlake.arrays.disk_cache import cached_on_disk

KERNELS = """
import numpy as np
from sketchlake.arrays.processor import compiled

@compiled
def has_positive(values):
    if values[0] < 0:
        raise ValueError("negative")
    return np.any(values)
"""


def printed(script, folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    run = subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


def test_a_cached_kernel_runs_without_the_compiler_unless_it_is_damaged_or_outdated(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    script = """
import sys, numpy as np, kernels
print(kernels.has_positive(np.array([0, 2])), 'scipy.linalg' in sys.modules)
try:
    kernels.has_positive(np.array([-1]))
except ValueError as error:
    print(error)
"""
    assert printed(script, tmp_path) == ["True True", "negative"]
    assert printed(script, tmp_path) == ["True False", "negative"]
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(b"")
    assert printed(script, tmp_path) == ["True True", "negative"]
    assert printed(script, tmp_path) == ["True False", "negative"]
    upgrade = "from sketchlake.arrays import kernel_cache; kernel_cache._hash_of_all_kernels = lambda: 'other'"
    assert printed(upgrade + script, tmp_path) == ["True True", "negative"]


def test_pandas_is_imported_only_for_what_needs_it(tmp_path):
    times = pa.array([1_700_000_000_000_000_001], pa.timestamp("ns"))
    pq.write_table(pa.table({"at": times}), tmp_path / "times.parquet")
    script = """
import sys, types, pyarrow as pa, pyarrow.parquet as pq
from sketchlake.arrays.pandas_loading import postpone_pandas
postpone_pandas()
from sketchlake.formats.parquet import time_statistics
from sketchlake.sources import opening, scan
print(pa.array([1]).to_numpy(), {'pandas', 'sqlglot'} & set(sys.modules))
print(time_statistics(pq.ParquetFile('times.parquet'), types.SimpleNamespace(column='at'))[0][0])
"""
    assert printed(script, tmp_path) == ["[1] set()", "2023-11-14 22:13:20.000000001"]


def test_a_table_is_made_once_for_each_argument_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    made = []

    def squares(count):
        made.append(count)
        return np.arange(count) ** 2

    for count in (3, 4, 3):
        table = cached_on_disk(squares)(count)
        assert table.tolist() == [0, 1, 4, 9][:count]
        assert table.flags.writeable
    assert made == [3, 4]
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert cached_on_disk(squares)(3).tolist() == [0, 1, 4]
    for count in range(5, 15):
        cached_on_disk(squares)(count)
    assert len(list(tmp_path.iterdir())) == 4
