"""What a release stored keeps opening, is migrated by the first writer, and is built on.

format-1.tar.gz has tiny inputs, and the warehouses that commit f9b50dd made of them: one with every table, and in
`shaped/` one of a log with `where` and `columns`. format-2.tar.gz has the warehouse that release 0.2.0 made of the
same inputs, with a saved list and an erased user.
"""

import shutil
import tarfile

import pytest
from deltalake.table import TableAlterer

import sketchlake
from merchanting import links
from refusals import follow_advice
from servers import ROOT
from sketchlake.contracts import CONTRACTS

UUID = "6D92078A-8246-4BA4-AE5B-76104861E7DC"


@pytest.fixture
def stored(project):
    with tarfile.open(ROOT / "tests/format-1.tar.gz") as archive:
        archive.extractall(project.folder, filter="data")
    return project


def test_a_stored_warehouse_of_format_1_opens_and_is_built_on(stored):
    lake = sketchlake.open(stored.config)
    assert {table.table for table in lake.tables()} == {
        path.name for path in (stored.folder / "warehouse").glob("[a-z]*")
    }
    assert (lake.count("site:a AND NOT site:b").users, lake.count("segment:kept").users) == (1, 3)
    assert lake.count("cluster:1").users == 3
    assert lake.duplicates("1") == ["2"]
    item = stored.table("recommendations")[0]["item"]
    assert lake.recommendations(item)[0].score == lake.recommendations(item)[0].jaccard > 0
    assert "'new'" in lake.recommendations(item, "new")[0].warnings[0]
    assert "Run `sketchlake articles" in stored("duplicates", "--text", "a", status=2).err
    assert [place["name"] for place in lake.nearby([(59.9, 10.7)], 10)] == ["Kiosk"]
    before = links(stored)
    assert lake.lookup("福源记饺子馆", at=(40.05, 116.3))[0].merchant_id == before["shops:1"]
    stored.write("logs/b.csv", "uid,ts,site\nnew,2026-03-02,a\n")
    for table, column in (("runs", "job"), ("segment_sketches", "day")):
        stored.delta(table).alter.set_column_metadata(column, {"comment": "As another release worded it"})
    stored("run")
    stored("maintain", "--keep-days", 0)
    assert lake.count("site:a").users == 3
    assert links(stored) == before


def test_a_stored_warehouse_of_format_2_opens_and_is_built_on(project):
    with tarfile.open(ROOT / "tests/format-2.tar.gz") as archive:
        archive.extractall(project.folder, filter="data")
    lake = sketchlake.open(project.config)
    stored_tables = {path.name for path in (project.folder / "warehouse").glob("[a-z]*")}
    assert {table.table for table in lake.tables()} == stored_tables
    expected = {"site:a AND NOT site:b": 1, "segment:kept": 3, "segment:listed": 2, "all 2+ TIMES": 1, "cluster:1": 3}
    assert {text: lake.count(text).users for text in expected} == expected
    assert lake.duplicates("1") == ["2"]
    assert [row["id"] for row in project("duplicates", "--text", "one two", "--json").rows] == ["1", "2"]
    assert lake.recommendations("a")[0].recommended == "b"
    assert [place["name"] for place in lake.nearby([(59.9, 10.7)], 10)] == ["Kiosk"]
    before = links(project)
    assert lake.lookup("福源记饺子馆", at=(40.05, 116.3))[0].merchant_id == before["shops:1"]
    project.write("logs/b.csv", "uid,ts,site\nnew,2026-03-02,a\ngone,2026-03-02,a\n")
    project("run")
    assert lake.count("site:a").users == 3
    assert links(project) == before


def test_a_newer_format_is_refused(stored):
    stored.delta("places").alter.set_table_properties({"sketchlake.format": "2"}, raise_if_not_exists=False)
    for command in (["places"], ["nearby", "--stop", "1,2", "--limit", 1]):
        assert "newer sketchlake" in stored(*command, status=2).err


def formats(project):
    present = [
        contract for contract in CONTRACTS if (project.folder / "warehouse" / contract.name / "_delta_log").exists()
    ]
    return {each.name: int(project.delta(each.name).metadata().configuration["sketchlake.format"]) for each in present}


def test_readers_change_nothing_and_an_interrupted_migration_is_completed(stored, monkeypatch):
    def answers():
        return [stored(*question, "--json").out for question in (["count", "all", "site:a"], ["segments"])]

    before, runs = answers(), stored("runs", "--json").rows
    assert set(formats(stored).values()) == {1}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TableAlterer, "set_table_properties", lambda *_, **__: 1 / 0)
        stored("sketch")
    assert "uncovered" in stored.table("segment_sketches")[0]
    assert formats(stored)["segment_sketches"] == 1
    assert (answers(), stored("runs", "--json").rows) == (before, runs)
    stored("maintain")
    assert formats(stored).items() <= {each.name: each.format for each in CONTRACTS}.items()
    assert (answers(), stored("runs", "--json").rows[1:]) == (before, runs)


@pytest.fixture
def shaped(stored, new_project):
    project = new_project("shaped")
    shutil.copytree(stored.folder / "shaped", project.folder, dirs_exist_ok=True)
    return project


def edit(project, old, new):
    project.config.write_text(project.config.read_text().replace(old, new))


def test_old_days_are_held_to_their_meaning(shaped):
    def counts():
        return [shaped.users(text, date="2026-03-01") for text in ("all", "user_region:Québec", "segment:buyers")]

    assert counts() == [4, 1, 2]
    edit(shaped, "columns = {", 'columns = { region = "upper(user_region)",')
    assert counts() == [4, 1, 2]
    edit(shaped, 'where = "is_human"', 'where = "NOT is_human"')
    assert "all had another definition" in shaped("count", "all", status=2).err
    edit(shaped, "NOT is_human", "is_human")
    shaped("sketch", "--date", "2026-03-02")
    edit(shaped, "amount > 0", "(amount > 0)")
    assert counts() == [4, 1, 2]
    edit(shaped, "bot = 0", "bot = 1")
    follow_advice(shaped, shaped("count", "all", status=2).err)
    assert shaped.users("all") == 1


def test_an_old_table_goes_on_with_ids_as_written_until_it_is_rebuilt(shaped):
    shutil.rmtree(shaped.folder / "logs/dt=2026-03-01")
    header = "uid,anonymous,ts,user_region,bot,amount\n"
    shaped.write("logs/dt=2026-03-03/a.csv", f"{header}{UUID},,2026-03-03,north,0,0\nlate,,2026-03-01,north,0,0\n")
    told = shaped("sketch").err
    assert (shaped.users("all"), shaped.users("all", date="2026-03-01"), shaped.users("cluster:1")) == (6, 5, 5)
    shaped("erase", "--ids", shaped.write("ids.txt", f"person-to-erase\n{UUID.lower()}"))
    assert shaped.users("all") == 4
    assert not any("person-to-erase" in row["row"] for row in shaped.table("rejects"))
    assert "--rebuild" in told
    shaped("sketch", "--rebuild", "--allow-shrink")
    assert "normalise ids differently" in shaped("count", "cluster:1", status=2).err
    assert shaped.users("all") == 2
