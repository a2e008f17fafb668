"""A time column that statistics make needless gives the same tables as one that is decoded."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

START = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize("kind", [pa.timestamp("us", "UTC"), pa.timestamp("ns"), pa.timestamp("s", "Asia/Tokyo")])
@pytest.mark.parametrize("more", ["", 'segments = { late = "hour(TS) > 11" }'])
def test_days_from_statistics_equal_days_from_values(new_project, kind, more):
    rng = np.random.default_rng(1)
    times = [START + timedelta(minutes=int(minute)) for minute in np.sort(rng.integers(0, 3 * 1440, 600))]
    times[100] = None
    log = {"uid": [f"u{user}" for user in rng.integers(0, 300, 600)], "ts": pa.array(times, kind), "site": ["a"] * 600}
    tables = []
    for has_statistics in (True, False):
        project = new_project(str(has_statistics))
        project.configure(top='timezone = "America/New_York"', more=more)
        project.write("logs/a.parquet", log, row_group_size=50, write_statistics=has_statistics)
        project("sketch")
        tables.append(project.table("segment_sketches"))
        assert len(project.table("rejects")) == 1
    assert tables[0] == tables[1]


def test_a_rejected_row_keeps_its_own_time(project):
    project.configure(more="max_rejected = 1.0")
    project.write("logs/a.parquet", {"uid": [1.0, 1e18], "ts": [START, START + timedelta(hours=5)], "site": ["a", "a"]})
    project("sketch")
    assert "05:00:00" in json.loads(project.table("rejects")[0]["row"])["ts"]
