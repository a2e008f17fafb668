"""`sampled_events` agrees with the sketches, or EVENT and TIMES are refused with a command that mends it."""

import shutil
import tarfile
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sketchlake
from refusals import follow_advice
from servers import ROOT
from sketching import DEFAULT_SIZES
from sketchlake.arrays.murmur import hash_ids
from sketchlake.sketches.collector import Labels
from sketchlake.sketches.estimate import FULL_THETA
from sketchlake.sketches.event_collector import EventCollector
from sketchlake.sketches.event_rows import EventRows
from sketchlake.warehouse.run import Run

DAY = date(2026, 3, 1)
ON_A_PHONE = "EVENT(site:a AND device:phone)"


def events(users, site="a", device="phone", each=1):
    return [{"uid": f"u{user}", "ts": DAY, "site": site, "device": device} for user in users for _ in range(each)]


@pytest.fixture
def site(project):
    project.configure(dimensions='["site", "device"]')
    return project


def sampled(ids, sites, splits, sizes):
    labels = [Labels.flagged("all", "all", np.ones(len(ids), bool)), Labels.of("site", sites)]
    parts = []
    for rows in splits:
        collector = EventCollector(1, sizes)
        for batch in np.array_split(rows, 4):
            collector.add(batch, *hash_ids(ids, batch), labels)
        parts += [EventRows.of_partial(partial, 0) for partial in collector.partials()]
    return EventRows.merged(parts, 3 * sizes.day_sample)


def test_active_users_lower_the_cut_off_and_any_split_gives_the_same_rows():
    rng = np.random.default_rng(0)
    ids, sites = (pa.array(rng.integers(most, size=60_000)).cast(pa.string()) for most in (2000, 40))
    sizes = DEFAULT_SIZES._replace(day_sample=4096)
    whole = sampled(ids, sites, [np.arange(60_000)], sizes)
    split = sampled(ids, sites, np.array_split(rng.permutation(60_000), 7), sizes)
    assert (whole.theta, whole.checksum(), len(whole)) == (split.theta, split.checksum(), len(split))
    assert whole.theta < FULL_THETA
    assert 0.95 * 3 * 4096 < len(whole) <= 3 * 4096
    hashes = hash_ids(ids, np.arange(60_000))[0] >> np.uint64(1)
    assert whole.events.sum() == np.count_nonzero(hashes < whole.theta)


def test_a_day_of_format_1_answers_the_other_forms_and_gains_its_events_by_the_command_offered(project):
    with tarfile.open(ROOT / "tests/format-1.tar.gz") as archive:
        archive.extractall(project.folder, filter="data")
    lake = sketchlake.open(project.config)
    lake.save("list", ids=[row["user"] for row in project.table("user_clusters")][:2])
    forms = ["site:a DURING LAST 1 DAYS", "all ON 1+ DAYS", "all THEN all", 'site LIKE "*"', "segment:list AND all"]
    exact = [row["users"] for row in project("count", "--exact", "--json", *forms, "all 2+ TIMES").rows]
    assert [project.users(form) for form in forms] == exact[:-1]
    assert exact[-2] == 2
    follow_advice(project, project("count", "all 2+ TIMES", status=2).err)
    assert project.users("all 2+ TIMES") == exact[-1]


def test_an_unchanged_day_that_lacks_its_events_gains_them(site):
    site.write("logs/a.parquet", events(range(3)))
    site("sketch")
    shutil.rmtree(site.folder / "warehouse/sampled_events")
    version = site.delta("segment_sketches").version()
    assert "Wrote the sample" in follow_advice(site, site("count", ON_A_PHONE, status=2).err).err
    assert (site.users(ON_A_PHONE), site.delta("segment_sketches").version()) == (3, version)


def test_a_rerun_writes_nothing_unless_the_values_are_paired_otherwise(site):
    site.write("logs/a.parquet", events([1]) + events([1], "b", "desk"))
    site("sketch")
    version = site.delta("sampled_events").version()
    site("sketch")
    assert (site.delta("sampled_events").version(), site.users(ON_A_PHONE)) == (version, 1)
    site.write("logs/a.parquet", events([1], "a", "desk") + events([1], "b"))
    assert site("sketch", "--json").rows[0]["days_unchanged"] == 1
    assert (site.users(ON_A_PHONE), site.users("all 2+ TIMES"), site.users("all 3+ TIMES")) == (0, 1, 0)


@pytest.mark.parametrize("expires", [False, True], ids=["replaced", "late"])
@pytest.mark.parametrize("commits", range(4))
def test_a_crash_at_any_commit_leaves_the_events_of_the_stored_sketches(site, monkeypatch, expires, commits):
    first = site.write("logs/a.parquet", events(range(10)))
    site("sketch")
    if expires:
        first.unlink()
    site.write("logs/b.parquet", events(range(7, 12)))
    left, commit = iter(range(commits)), Run._commit
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Run, "_commit", lambda *arguments: [next(left), commit(*arguments)])
        site("sketch")
    assert (site.users("all"), site.users(ON_A_PHONE), site.users("all 2+ TIMES")) in [(10, 10, 0), (12, 12, 3)]
    site("sketch")
    assert (site.users(ON_A_PHONE), site.users("all 2+ TIMES"), site.users("all 3+ TIMES")) == (12, 3, 0)


def test_a_day_whose_late_events_cannot_be_told_apart_refuses_only_these_forms(site):
    site.write("logs/a.parquet", events(range(10)))
    site("sketch")
    site.write("logs/a.parquet", events(range(5, 12), each=2))
    site("sketch")
    assert site.users("site:a ON 1+ DAYS") == 12
    assert "2026-03-01" in site("count", "site:a 2+ TIMES", status=2).err
    assert site.table("sampled_events") == []


def test_a_dimension_that_missed_late_events_or_left_the_config_is_refused(site):
    site.write("logs/old/a.parquet", events(range(10)))
    site("sketch")
    shutil.rmtree(site.folder / "logs/old")
    site.write("logs/b.parquet", events([1, 20]))
    site.configure(dimensions='["site"]')
    site("sketch")
    assert site.users("site:a 2+ TIMES") == 1
    assert "EVENT and TIMES" in site("count", ON_A_PHONE, status=2).err


def test_erased_users_leave_the_events_and_the_lists_and_stay_out(site):
    site.write("logs/a.parquet", events(["secret-1", 2, 3], each=2))
    site("sketch")
    lake = sketchlake.open(site.config)
    lake.save("old", ids=["usecret-1", "u9"])
    lake.save("old", ids=[" usecret-1", "u2"])
    (secret,) = {row["hash"] for row in site.table("saved_ids") if "secret" in row["user"]}
    site("erase", "--ids", site.write("erase.txt", "usecret-1"))
    lake.save("new", ids=["usecret-1", "u3"])
    assert [site.users(text) for text in ("segment:old", "segment:new", "site:a 2+ TIMES")] == [1, 1, 2]
    assert [(saved.name, saved.ids) for saved in lake.saved()] == [("new", 1), ("old", 1)]
    for table in ("saved_ids", "sampled_events"):
        for path in (site.folder / "warehouse" / table).rglob("part-*.parquet"):
            assert secret not in pq.read_table(path, partitioning=None)["hash"].to_pylist()
    for path in filter(lambda path: path.is_file(), (site.folder / "warehouse").rglob("*")):
        assert b"secret-1" not in path.read_bytes() and str(secret).encode() not in path.read_bytes(), path
