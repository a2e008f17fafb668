"""A daily run copies the untouched merchants. Its tables must equal those of a run that groups all records."""

import random
import shutil

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from merchanting import configure, write
from sketchlake.merchants.jobs import merchants as job
from sketchlake.merchants.samples import sample_merchants
from sketchlake.merchants.tables import MERCHANT_CONTRACTS, MERCHANT_DECISIONS
from sketchlake.warehouse.run import Run

SOURCES = {"guide": {"unique": True, "compare": ["hours"]}, "delivery": {"compare": ["hours"], "keep": ["hours"]}}
TABLES = [each.name for each in MERCHANT_CONTRACTS if each is not MERCHANT_DECISIONS]


def branch(number, name):
    return {"id": f"b{number}", "name": name, "lat": 41 + number / 50, "lon": 116.3}


def last_counts(project):
    return dict(max(project.table("runs"), key=lambda row: row["finished_at"])["counts"])


def contents(project):
    tables = {name: sorted(repr(row | {"at": None}) for row in project.table(name)) for name in TABLES}
    return tables | {name: last_counts(project)[name] for name in ("merchants", "matches", "review", "heirs")}


@pytest.fixture
def rows(project, monkeypatch):
    """A town with a chain, after its first run."""
    monkeypatch.setattr(job, "parts_for", lambda _size, part_size, _cores: 2 if part_size < 100 else 3)
    rows = {name: table.to_pylist() for name, table in sample_merchants(600, 4).items()}
    rows["guide"] += [branch(1, "茶悦坊奶茶(东湖店)"), branch(2, "茶悦坊奶茶(西山店)")]
    configure(project, **SOURCES)
    write(project, **rows)
    project("merchants")
    return rows


@pytest.fixture
def next_day(project, new_project, monkeypatch):
    """Runs the job, compares it with a run that copies nothing, and returns the share of records that it grouped."""

    def run():
        twin = new_project("twin")
        shutil.rmtree(twin.folder)
        shutil.copytree(project.folder, twin.folder)
        with monkeypatch.context() as patch:
            patch.setattr(job, "is_worth_copying", lambda *_: False)
            twin("merchants")
        project("merchants")
        assert contents(project) == contents(twin)
        return last_counts(project)["grouped"] / last_counts(twin)["grouped"]

    return run


def test_random_days_with_decisions_and_reordered_tables(project, rows, next_day):
    rng = random.Random(2)
    matches = [pair for pair in project.table("merchant_pairs") if pair["decision"] == "match"]
    pair = [f"{matches[0][f'source_{side}']}:{matches[0][f'id_{side}']}" for side in "ab"]
    closed = {name: [] for name in rows}
    for action in ("unbind", "undo"):
        project(action, *pair)
        for name, own in rows.items():
            rng.shuffle(own)
            own.sort(key=lambda row: f"{name}:{row['id']}" in pair)
            own += closed[name][:3]
            own += [row | {"id": f"{row['id']}-{action}"} for row in own[4:8]]
            closed[name], own[:] = own[:6], own[6:]
            own[:4] = [row | {"lat": row["lat"] and row["lat"] + 0.02} for row in own[:4]]
            own[4:8] = [row | {"hours": action} for row in own[4:8]]
            own[8:12] = [other | {"id": row["id"]} for row, other in zip(own[8:12], own[12:], strict=False)]
        write(project, **rows)
        assert 0 < next_day() < 0.4
    for name in TABLES:
        project.delta(name).optimize.z_order([project.delta(name).schema().fields[1].name])
    assert next_day() < 0.1


def test_a_changed_merchant_renames_and_ends_the_chain_of_untouched_ones(project, rows, next_day):
    def chain():
        (own,) = (row for row in project.table("merchant_exclusive") if row["name"] == "茶悦坊奶茶(东湖店)")
        return own["brand"]

    assert chain() == "茶悦坊奶茶"
    write(project, guide=[*rows["guide"][:-1], branch(3, "茶悦坊(南湾店)"), branch(4, "茶悦坊(北岭店)")])
    assert next_day() < 0.02
    assert chain() == "茶悦坊"
    write(project, guide=rows["guide"][:-1])
    assert next_day() < 0.02
    assert chain() is None


def test_nothing_is_copied_after_a_crash_an_edit_or_a_change_of_settings(project, rows, next_day, monkeypatch):
    write(project, guide=rows["guide"][5:])
    commit, left = Run._commit, iter(range(3))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Run, "_commit", lambda *arguments: [next(left), commit(*arguments)])
        project("merchants")
    write(project, **rows)
    assert next_day() == 1

    def groups_all():
        project("merchants")
        return last_counts(project)["grouped"] == last_counts(project)["records"]

    links = project.delta("merchant_links")
    write_deltalake(links, pa.table(links.scan().read_all())[:1], mode="append")
    assert groups_all()
    configure(project, "match_threshold = 0.9", **SOURCES)
    assert groups_all()
    project("bind", "guide:b1", "guide:b2")
    assert not groups_all()
    shutil.rmtree(project.folder / "warehouse/merchant_decisions")
    assert groups_all()
