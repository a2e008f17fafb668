"""`maintain` keeps what was current within --keep-days, and the last result whatever its age."""

import json
import os
import time

import pyarrow as pa
import pytest
from deltalake import DeltaTable

import sketchlake

DAY = 86_400


def store_places(project, count):
    project.write("places.csv", "id,lat,lon\n" + "".join(f"{n},59.9,10.7\n" for n in range(count)))
    project("places")
    return project.delta("places").version()


def let_days_pass(project, days):
    def earlier(value):
        if not isinstance(value, dict):
            return value
        times = {
            key: value[key] - days * DAY * 1000
            for key in ("timestamp", "deletionTimestamp", "modificationTime")
            if key in value
        }
        return {key: earlier(item) for key, item in value.items()} | times

    for path in (path for path in (project.folder / "warehouse").rglob("*") if path.is_file()):
        modified = path.stat().st_mtime - days * DAY
        if path.suffix == ".json":
            path.write_text(
                "".join(json.dumps(earlier(json.loads(line))) + "\n" for line in path.read_text().splitlines())
            )
        os.utime(path, (modified, modified))


def rows_at(project, version):
    return len(pa.table(DeltaTable(project.folder / "warehouse/places", version).scan().read_all()))


@pytest.fixture(autouse=True)
def _configured(project):
    project.config.write_text('warehouse = "warehouse"\n[places]\npath = "places.csv"\nid = "id"')


def test_a_version_that_was_current_within_the_days_stays_however_often_it_runs(project):
    store_places(project, 3)
    recent = store_places(project, 4)
    let_days_pass(project, 20)
    store_places(project, 5)
    let_days_pass(project, 10)
    project.delta("places").create_checkpoint()  # which forgets the files that were removed over a week ago
    deleted = [project("maintain", "--keep-days", 14, "--json").rows[0]["files_deleted"] for _ in range(3)]
    assert (deleted, rows_at(project, recent)) == ([1, 0, 0], 4)
    assert project("maintain", "--json").rows[0]["files_deleted"] == 1


def test_a_table_that_was_not_written_for_months_keeps_its_result_and_its_age(project):
    store_places(project, 3)
    version = store_places(project, 4)
    for _ in range(3):
        project.write(f"warehouse/places/stray-{time.time_ns()}.parquet", "left by a run that died")
        let_days_pass(project, 40)
        assert project("maintain", "--json").rows[0]["files_deleted"]
    assert rows_at(project, version) == 4
    assert sketchlake.open(project.config).tables()[0].age_seconds // DAY == 120
    assert not (project.folder / f"warehouse/places/_delta_log/{0:020}.json").exists()
    store_places(project, 5)


def test_a_table_whose_log_another_tool_has_cut_still_works(project):
    store_places(project, 3)
    project.write("warehouse/places/stray.parquet", "left by a run that died")
    let_days_pass(project, 40)
    project.delta("places").vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    project.delta("places").create_checkpoint()
    for version in (0, 1):
        (project.folder / f"warehouse/places/_delta_log/{version:020}.json").unlink()
    project("maintain")
    assert len(project.table("places")) == 3
