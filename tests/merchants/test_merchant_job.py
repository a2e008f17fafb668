"""The `merchants` job and its commands, through Spark and Delta."""

import csv
import json
import random
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import xlsxwriter

import sketchlake
from merchanting import Matched, configure, grouping, links, write
from sketchlake.geo.datums import from_wgs84
from sketchlake.merchants.jobs import merchants as job
from sketchlake.merchants.samples import sample_merchants
from sketchlake.warehouse.run import Run, RunOptions, running

BOTH = {"guide": {"unique": True, "compare": ["hours"]}, "delivery": {"unique": True, "compare": ["hours"]}}
AT = {"lat": 40.05, "lon": 116.3}
DUMPLINGS = {"name": "福源记饺子馆", "address": "西二旗大街39号", "phone": "010-62981234"} | AT
NOODLES = {"name": "秦味轩面馆", "address": "上地路5号", "phone": "13800138001", "lat": 40.06, "lon": 116.3}
TEA = {"name": "清芳园奶茶", "address": "安宁街62号", "lat": 40.07, "lon": 116.3}


def town(records, seed):
    return {name: table.to_pylist() for name, table in sample_merchants(records, seed).items()}


def last_counts(project):
    return dict(max(project.table("runs"), key=lambda row: row["finished_at"])["counts"])


@pytest.fixture
def in_many_parts(monkeypatch):
    monkeypatch.setattr(job, "parts_for", lambda *_: 3)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A town that has been matched once, for the tests to copy."""
    from conftest import Project

    project, rows = Project(tmp_path_factory.mktemp("merchants"), None), town(1500, 4)
    rows["guide"].append({"id": "x", "name": "=HYPERLINK(1)福源记", "phone": "+8613800138001"} | AT)
    rows["delivery"].append({"id": "x", "name": "=HYPERLINK(1)福源记", "address": "@上地路5号"})
    configure(project, **BOTH)
    write(project, **rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "parts_for", lambda *_: 3)
        with running(sketchlake.open(project.config).config, "merchants", RunOptions()) as run:
            job.merchants(run, job.Options())
    return project.folder, rows


@pytest.fixture
def matched(stored, project):
    shutil.copytree(stored[0], project.folder, dirs_exist_ok=True)
    return stored[1]


def test_spark_gives_what_one_process_does_and_the_tables_agree(matched, project):
    rows = [row | {"source": name} for name, own in matched.items() for row in own]
    alone, merchants = Matched(rows, unique=BOTH), links(project)
    assert grouping(merchants) == grouping(
        {f"{row['source']}:{row['id']}": group for row, group in zip(rows, alone.groups, strict=True)}
    )
    assert last_counts(project)["compared"] == len(alone.candidates.a)
    for pair in project.table("merchant_pairs"):
        a, b = (f"{pair[f'source_{side}']}:{pair[f'id_{side}']}" for side in "ab")
        assert a < b
        assert (pair["decision"] == "match") == (merchants[a] == merchants[b])
    members = {}
    for row in rows:
        members.setdefault(merchants[f"{row['source']}:{row['id']}"], []).append(row)
    merged = project.table("merchants")
    assert len(merged) == len(members)
    for merchant in merged:
        own = members[merchant["merchant_id"]]
        assert merchant["sources"] == [row["source"] for row in own]
        for field in ("name", "address", "lat", "lon"):
            assert merchant[field] == next((row[field] for row in own if row.get(field)), None)
    compared = {
        row["merchant_id"]: (dict(row["by_source"]), row["differs"]) for row in project.table("merchant_comparison")
    }
    both = {key: {row["source"]: row["hours"] for row in own} for key, own in members.items() if len(own) == 2}
    assert compared == {key: (hours, len(set(hours.values())) > 1) for key, hours in both.items()}
    leads = project.table("merchant_exclusive")
    assert {(row["merchant_id"], row["source"]) for row in leads} == {
        (key, own[0]["source"]) for key, own in members.items() if len(own) == 1
    }
    assert {row["under_review"] for row in leads if row["merchant_id"] == merchants["guide:x"]} == {True}
    guide = next(row for row in project("coverage", "--json").rows if row["source"] == "guide")
    assert (guide["listed"], guide["merchants"]) == (len(matched["guide"]), len(members))
    assert guide["exclusive"] == sum(row["missing_from"] == "delivery" for row in leads)


def test_explain_and_lookup_give_the_jobs_scores(matched, project):
    lake = sketchlake.open(project.config)
    for pair in project.table("merchant_pairs")[::25]:
        told = lake.explain((pair["source_b"], pair["id_b"]), f"{pair['source_a']}:{pair['id_a']}")
        assert (told.score, told.reasons, told.match) == (
            pytest.approx(pair["score"]),
            pair["reasons"],
            pair["decision"] == "match",
        )
        assert told.routes
    new = [row | {"source": "new"} for row in matched["delivery"][:200:20]]
    found = [
        lake.lookup(row["name"], row["address"], row["phone"], row["lat"] and (row["lat"], row["lon"])) for row in new
    ]
    assert [own[0].merchant_id for own in found] == [links(project)[f"delivery:{row['id']}"] for row in new]
    for row, own in zip(new, found, strict=True):
        at = row["lat"] and (row["lat"], row["lon"])
        assert own == sketchlake.open(project.config).lookup(row["name"], row["address"], row["phone"], at)  # a scan
        for other in (each for each in own if each.source == "guide" and len(own) == 1):
            assert other.reasons == lake.explain(("delivery", row["id"]), ("guide", other.id)).reasons
    shops = [({"name": row["name"]}, row["lat"] and (row["lat"], row["lon"])) for row in matched["delivery"][:200]]
    scanned = sketchlake.open(project.config).merchant_queries().lookup_each(shops, "wgs84")
    assert sum(map(len, scanned)) > 100
    assert scanned == lake.merchant_queries().lookup_each(shops, "wgs84")
    assert lake.lookup("Unheard Of") == []
    assert project("lookup", "--name", "HYPERLINK(1)福源记", "--json").rows[0]["decision"] == "review"
    assert "No known merchant" in project("lookup", "--name", "Unheard Of", "--at", "1,2").err
    ids = [
        f"{source}:{matched[source][place]['id']}" for source, place in (("guide", 0), ("guide", 1), ("delivery", 9))
    ]
    assert "is `unique`" in project("explain", *ids[:2]).out
    assert project("explain", *ids[1:], "--json").rows[0]["stage"] == "recall"
    assert "no record guide:nope" in project("explain", ids[0], "guide:nope", status=2).err
    assert "Did you mean 'guide'" in project("explain", ids[0], "gide:1", status=2).err


def test_evaluate_and_train(matched, project):
    shops = {row["shop"]: row["id"] for row in matched["delivery"][:-1]}
    true = {(row["id"], shops[row["shop"]]) for row in matched["guide"][:-1] if row["shop"] in shops}
    path = project.write(
        "labels.csv", "Source_A;id_a;source_b;id_b;match\n" + "".join(f"Guide;{a};delivery;{b};1\n" for a, b in true)
    )
    found = {(pair["id_b"], pair["id_a"]) for pair in project.table("merchant_pairs") if pair["decision"] == "match"}
    (measured,) = project("evaluate", "--labels", path, "--json").rows
    assert (measured["precision"], measured["recall"]) == (
        len(true & found) / len(found),
        len(true & found) / len(true),
    )
    assert 0.2 < measured["recall_phone"] < measured["recall_any_route"] >= measured["recall"]
    pairs_alone = project.write("pairs.csv", "left,right\n1,2\n")
    assert "Name them source_a, id_a," in project("evaluate", "--labels", pairs_alone, status=2).err
    # These users count a shop as another if its phone differs.
    pairs = [pair for pair in project.table("merchant_pairs") if pair["phone_score"] is not None]
    rows = "".join(f"delivery,{pair['id_a']},guide,{pair['id_b']},{int(pair['phone_score'] > 0.5)}\n" for pair in pairs)
    path = project.write("labels.csv", f"source_a,id_a,source_b,id_b,match\n{rows}")
    before, ids = project("evaluate", "--labels", path, "--json").rows[0]["f1"], links(project)
    (trained,) = project("train", "--labels", path, "--json").rows
    assert trained["f1_trained"] > trained["f1_shipped"]
    assert trained["installed"]
    project("merchants")
    assert project("evaluate", "--labels", path, "--json").rows[0]["f1"] > before
    assert set(ids.values()) <= set(links(project).values()) | {
        row["merchant_id"] for row in project.table("merchant_history") if row["event"] == "merged"
    }


def test_random_days_equal_a_run_that_scores_everything(matched, project, in_many_parts):
    rng, rows, spare = random.Random(5), {name: list(own) for name, own in matched.items()}, []
    for day in range(3):
        for name, own in rows.items():
            rng.shuffle(own)
            spare, own[:] = [(name, row) for row in own[:15]] + spare, own[15:]
            own[:10] = [row | {"name": other["name"]} for row, other in zip(own[:5], own[5:], strict=False)] + [
                row | {"phone": None, "hours": "0-24"} for row in own[5:10]
            ]
            own += [row | {"id": f"{row['id']}-{day}"} for row in own[20:25]]
        for _ in range(12):
            name, row = spare.pop()
            rows[name].append(row)
        write(project, **rows)
        project("merchants")
        counts = last_counts(project)
        assert not counts["full"]
        assert 0 < counts["compared"] < 600
    daily = {
        name: project.table(name)
        for name in (
            "merchant_links",
            "merchant_pairs",
            "merchants",
            "merchant_comparison",
            "merchant_exclusive",
            "merchant_coverage",
        )
    }
    project("merchants", "--rescore")
    assert last_counts(project)["compared"] > 2 * counts["compared"]
    assert {name: project.table(name) for name in daily} == daily


def test_ids_last_through_edits_closures_and_decisions(project):
    configure(project, a={}, b={"id": None})
    write(project, a=[DUMPLINGS | {"id": "1"}, NOODLES | {"id": "2"}, TEA | {"id": "3"}], b=[DUMPLINGS, TEA, TEA])
    project("merchants")
    first = links(project)
    copy = next(name for name in first if name[0] == "b" and first[name] == first["a:1"])
    project("unbind", "a:1", copy, "--who", "tester")
    project("bind", "a:2", "a:3")
    assert "contradicts" in project("bind", copy, "a:1", status=2).err
    edited = DUMPLINGS | {"name": "福源记饺子馆(西二旗店)"}
    write(
        project,
        a=[DUMPLINGS | {"id": "1"}, NOODLES | {"id": "2"}, TEA | {"id": "3"}, DUMPLINGS | {"id": "4"}],
        b=[edited, TEA],
    )
    project("merchants")
    second = links(project)
    (heir,) = (name for name in second if name[0] == "b" and name not in first)
    assert second[heir] != second["a:1"] == second["a:4"] == first["a:1"]
    assert second["a:2"] == second["a:3"] == first["a:3"]
    assert project("history", first["a:2"], "--json").rows[-1]["successor_id"] == first["a:3"]
    assert project("explain", "a:1", heir, "--json").rows[0]["stage"] == "decision"
    project("undo", heir, "a:1")
    write(
        project,
        a=[DUMPLINGS | {"id": "1", "name": "全新招牌"}, NOODLES | {"id": "4", "lat": 41.0, "phone": None}],
        b=[edited, TEA],
    )
    assert "--allow-shrink" in project("merchants", status=2).err
    assert links(project) == second
    project("merchants", "--allow-shrink")
    third = links(project)
    assert third["a:1"] == first["a:1"]
    assert third["a:4"] not in second.values()


def test_an_id_never_passes_to_another_shop(project):
    def branch(number, lat):
        return {"name": f"沙县小吃(东方{number}店)", "lat": lat, "lon": 116.3}

    configure(project, a={}, b={"id": None})
    stay = [{"id": f"s{n}", "name": f"小店{n}"} for n in range(4)]
    grill, laundry = {"name": "品尚烤肉城", "phone": "010-82345678"}, {"name": "蓝天洗衣", "phone": "021-64380000"}
    write(project, a=[*stay, DUMPLINGS | {"id": "1"}, TEA | {"id": "2"}, grill | {"id": "3"}], b=[branch("一", 40.0)])
    project("merchants")
    first = links(project)
    project("bind", "a:s0", "a:3")
    write(project, a=[*stay, laundry | {"id": "3"}], b=[branch("二", 40.0003)])
    for _ in range(2):
        project("merchants")
    project("undo", "a:s0", "a:3")
    write(
        project, a=[*stay, NOODLES | {"id": "1"}, TEA | {"id": "2"}, laundry | {"id": "3"}], b=[branch("二", 40.0003)]
    )
    project("merchants")
    lasting = {name for name, merchant in links(project).items() if merchant in first.values()}
    assert lasting == {"a:2", "a:s0", "a:s1", "a:s2", "a:s3"}


def test_a_block_that_outgrows_the_frequencies_makes_the_run_a_full_one(matched, project):
    crowd = [row | {"id": f"new{row['id']}", "phone": "010-62980000"} for row in town(2000, 9)["guide"][:650]]
    write(project, guide=matched["guide"] + crowd)
    project("merchants")
    assert last_counts(project)["full"]
    assert last_counts(project)["compared"] < 5000


@pytest.mark.parametrize("commits", [1, 2, 9])
def test_a_crash_between_commits_loses_and_reissues_no_id(project, monkeypatch, commits):
    configure(project, a={})
    write(project, a=[DUMPLINGS | {"id": "1"}])
    project("merchants")
    write(project, a=[DUMPLINGS | {"id": "1"}, NOODLES | {"id": "2"}])
    commit, left = Run._commit, iter(range(commits))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Run, "_commit", lambda *arguments: [next(left), commit(*arguments)])
        project("merchants")
    published = links(project)
    write(project, a=[DUMPLINGS | {"id": "1"}, NOODLES | {"id": "2"}, NOODLES | {"id": "0"}, TEA | {"id": "3"}])
    project("merchants")
    assert published.items() <= links(project).items()
    assert sorted(row["merchant_id"] for row in project.table("merchant_history")) == sorted(
        set(links(project).values())
    )


def test_decisions_from_several_processes_at_once_are_all_kept(matched, project):
    script = (
        "import sys, sketchlake\nfor n in sys.argv[2:]: sketchlake.open(sys.argv[1]).unbind('guide:x', f'guide:{n}')"
    )
    ids = [row["id"] for row in matched["guide"][:12]]
    writers = [subprocess.Popen([sys.executable, "-c", script, project.config, *ids[start::3]]) for start in range(3)]
    assert [writer.wait() for writer in writers] == [0] * 3
    assert sorted(row["sequence"] for row in project.table("merchant_decisions")) == list(range(1, 13))


def test_a_review_sheet_keeps_text_as_text_and_its_answers_become_decisions(matched, project):
    listed = project("review", "--json").rows
    doubtful = [pair for pair in project.table("merchant_pairs") if pair["is_doubtful"]]
    assert abs(listed[0]["score"] - 0.5) == min(abs(pair["score"] - 0.5) for pair in doubtful)
    assert {row["merged"] for row in listed} == {True, False}
    assert len({tuple(row["reasons"]) for row in listed[:10]}) >= 8
    book, sheet = project.folder / "review.xlsx", project.folder / "review.csv"
    for path in (book, sheet):
        project("review", "--out", path)
    assert "may hold answers" in project("review", "--out", sheet, status=2).err
    assert b"<f>" not in zipfile.ZipFile(book).read("xl/worksheets/sheet1.xml")
    assert b"=HYPERLINK" in zipfile.ZipFile(book).read("xl/worksheets/sheet1.xml")
    header, *rows = csv.reader(sheet.read_text("utf-8-sig").splitlines())
    assert not any(cell.startswith(("=", "+", "@")) for row in rows for cell in row)
    rows[0][0], rows[1][0], rows[2][0] = "Yes", "否", "?"
    with xlsxwriter.Workbook(book, {"strings_to_formulas": False}) as answered:
        page = answered.add_worksheet()
        for number, row in enumerate([["Checked on Monday"], [], header, *rows]):
            page.write_row(number, 0, row)
    assert project("review", "--answers", book, "--json").rows == [{"answers": 2, "bound": 1, "unbound": 1}]
    assert project("review", "--json").rows[:40] == listed[2:42]


def test_junk_is_rejected_and_a_dry_run_writes_nothing(project):
    lines = [
        "1,福源记,[],暂无,,",
        "2,福源记,,,,",
        "3,,某路1号,,,",
        "4,测试商户,,,,",
        "5,秦味轩,上地路5号,,0,0",
        "5,秦味轩,,,,",
        "6,秦味轩,上地路5号,,,",
    ]
    project.write("a.csv", "\n".join(["id,name,address,phone,lat,lon", *lines]))
    configure(project, a={"path": "a.csv", "max_rejected": 0.3})
    told = project("merchants", "--dry-run", "--json").rows
    assert {"route": "address", "pairs": 1} in told
    assert told[-1]["records"] == 2
    assert not list((project.folder / "warehouse").rglob("*.parquet"))
    project("merchants")
    assert grouping(links(project)) == {frozenset(["a:1"]), frozenset(["a:2"]), frozenset(["a:5", "a:6"])}
    assert sorted((json.loads(row["row"])["id"], row["source"]) for row in project.table("rejects")) == [
        (n, "a") for n in "345"
    ]


def test_a_wrong_datum_stops_the_run_and_is_named(project):
    rows = town(400, 6)
    for row in rows["delivery"]:
        if row["lat"]:
            row["lat"], row["lon"] = map(float, from_wgs84(np.array(row["lat"]), np.array(row["lon"]), "gcj02"))
    write(project, **rows)
    configure(project, **BOTH)
    assert 'delivery datum = "gcj02"' in project("merchants", status=2).err
    configure(project, guide={}, delivery={"datum": "gcj02"})
    project("merchants")
    assert np.median([pair["distance_m"] for pair in project.table("merchant_pairs") if pair["distance_m"]]) < 60
    shop = next(row for row in rows["delivery"] if row["lat"])
    asked = ["lookup", "--name", shop["name"], f"--at={shop['lat']},{shop['lon']}", "--json"]
    assert "add --datum gcj02" in project(*asked).err
    assert project(*asked, "--datum", "gcj02").rows[0]["distance_m"] < 100


def test_an_empty_source_and_mistakes_in_the_config(project):
    write(project, a=[])
    configure(project, 'country = "UK"', a={"adress": "address", "phone": "tel"})
    told = project("check", status=2).err
    assert all(text in told for text in ("ISO 3166", "Did you mean 'address'", "no column 'tel'"))
    configure(project, a={})
    assert "Run `sketchlake merchants`" in project("review", status=2).err
    assert project("merchants", "--json").rows[0]["merchants"] == 0
    assert project("lookup", "--name", "a shop", "--at", "1,2", "--json").rows == project("review", "--json").rows == []
