"""The master record, chains, parts, leads, the review of merges, and ids through moves and a change of model."""

import csv
import json
import zipfile

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import sketchlake
from merchanting import configure, links, write
from sketchlake.merchants.samples import sample_merchants
from sketchlake.web.routes.merchants import router

SHOP = {"name": "福源记饺子馆", "address": "北京市海淀区西二旗大街39号", "lat": 40.05, "lon": 116.3}
HOSPITAL = {"name": "永宁医院", "address": "永宁路20号", "lat": 40.2, "lon": 116.3}
CONFIG = """
warehouse = "warehouse"
[merchants]
priority = { phones = ["map", "own"], rating = ["map"] }
[merchants.sources.own]
path = "own.parquet"
id = "id"
name = ["name", "english"]
address = "address"
phone = "phone"
lat = "lat"
lon = "lon"
keep = ["rating", "owner"]
compare = ["sales", "price"]
[merchants.sources.map]
path = "map.parquet"
id = "id"
name = "name"
address = "address"
phone = "phone"
lat = "lat"
lon = "lon"
category = "kind"
keep = { rating = "stars" }
compare = ["sales", "price"]
"""


def branch(number, name):
    return {"id": f"b{number}", "name": name, "address": f"第{number}大街1号", "lat": 41 + number / 50, "lon": 116.3}


@pytest.fixture
def town(project):
    own = {"id": "1", "english": "Fortune Dumplings", "phone": "010-62981234", "rating": 4.0, "owner": "=A1"}
    mapped = {"id": "1", "phone": "13800138001/62981234", "stars": 4.5, "kind": "饺子馆"}
    names = ["茶悦坊奶茶(东湖店)", "茶悦坊奶茶(西山店)", "茶悦坊", "茶悦坊五金", "老王面馆", "老王面馆"]
    others = [
        HOSPITAL | {"id": "h", "kind": "综合医院", "stars": 3.0},
        HOSPITAL | {"id": "w", "name": "永宁医院急诊楼"},
    ]
    others += [branch(number, name) for number, name in enumerate(names)]
    others[0]["address"] = "北京市海淀区永宁路20号"
    project.write("own.parquet", [SHOP | own | {"sales": "月售700+", "price": "人均 ¥20"}])
    project.write("map.parquet", [SHOP | mapped | {"sales": "742", "price": "25元"}, *others])
    project.config.write_text(CONFIG)
    project("merchants")
    return links(project)


def test_each_field_comes_from_its_first_source_and_says_so(town, project):
    (shop,) = (row for row in project.table("merchants") if row["merchant_id"] == town["own:1"] == town["map:1"])
    assert (shop["rating"], shop["owner"], shop["category"], shop["district"]) == (4.5, "=A1", "饺子馆", "海淀区")
    assert shop["phones"] == ["+8613800138001", "+861062981234"]
    from_own = dict.fromkeys(("name", "address", "district", "location", "owner"), "own:1")
    assert dict(shop["field_sources"]) == from_own | dict.fromkeys(("phones", "rating", "category"), "map:1")
    compared = {row["field"]: (row["differs"], dict(row["numbers"])) for row in project.table("merchant_comparison")}
    assert compared == {"sales": (False, {"own": 700, "map": 742}), "price": (True, {"own": 20, "map": 25})}


def test_the_gates_of_one_site_are_no_chain(project):
    gates = ["青禾花苑(东南1门)", "青禾花苑(西北门)", "青禾花苑（正门）", "青禾花苑"]
    shops = ["茶悦坊奶茶(西直门)", "茶悦坊奶茶(东门店)"]
    configure(project, map={})
    write(project, map=[branch(number, name) for number, name in enumerate(gates + shops)])
    project("merchants")
    assert [row["brand"] for row in project("chains", "--json").rows] == ["茶悦坊奶茶"]


def test_chains_and_parts(town, project):
    (chain,) = project("chains", "--json").rows
    assert (chain["brand"], chain["branches"], chain["share"]) == ("茶悦坊奶茶", 3, 3 / 9)
    assert project("chains", "--area", "wx68", "--json").rows == []
    expected = sorted(town[f"map:b{number}"] for number in range(3))
    for name in ("茶悦坊", chain["chain_id"]):
        assert [row["merchant_id"] for row in project("branches", name, "--json").rows] == expected
    assert "No chain" in project("branches", "老王面馆", status=2).err
    assert "not a geohash" in project("chains", "--area", "海淀", status=2).err
    (relation,) = project.table("merchant_relations")
    assert list(relation.values())[:3] == [town["map:w"], town["map:h"], "part_of"]
    assert [row["name"] for row in project("parts", town["map:h"], "--json").rows] == ["永宁医院急诊楼"]
    app = FastAPI()
    app.include_router(router, prefix="/api")
    app.state.lake = sketchlake.open(project.config)
    client = TestClient(app)
    assert client.get("/api/chains").json() == [chain]
    assert len(client.get("/api/branches", params={"brand": "茶悦坊"}).json()) == 3
    assert client.get("/api/parts", params={"merchant_id": town["map:w"]}).json()[0]["related_name"] == "永宁医院"
    found = client.post(
        "/api/lookup", json=[{"name": "Fortune Dumplings", "at": "40.05,116.3"}, {"name": "无此店"}]
    ).json()
    assert [[each["merchant_id"] for each in own] for own in found] == [[town["own:1"]], []]


def test_leads_and_look_ups_as_files(town, project):
    sheet, book = project.folder / "leads.csv", project.folder / "leads.xlsx"
    for path in (sheet, book):
        project("leads", "--missing-from", "own", "--out", path)
    leads = {row["name"]: row for row in csv.DictReader(sheet.read_text("utf-8-sig").splitlines())}
    assert [leads["永宁医院"][name] for name in ("category", "district", "rating")] == ["综合医院", "海淀区", "3.0"]
    assert "永宁医院".encode() in zipfile.ZipFile(book).read("xl/worksheets/sheet1.xml")
    assert len(project("leads", "--missing-from", "own", "--area", "wx4", "--json").rows) == 2
    rows = ["7,福源记饺子,40.05,116.3", "8,,,", "9,别家,1,2", "10,福源记饺子,40.05,116.3"]
    shops = project.write("shops.csv", "\n".join(["id,店名,lat,lon", *rows]))
    assert "no column 'name'" in project("lookup", "--file", shops, status=2).err
    project("lookup", "--file", shops, "--name", "店名", "--out", sheet)
    found = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert [(row["id"], row["decision"]) for row in found] == [
        ("7", "match"),
        ("8", "new"),
        ("9", "new"),
        ("10", "match"),
    ]
    (alone,) = sketchlake.open(project.config).lookup("福源记饺子", at=(40.05, 116.3))
    assert (found[0]["merchant_id"], float(found[0]["score"])) == (town["own:1"], alone.score)
    unreadable = project.write("shops.csv", "name,lat,lon\n福源记饺子,40.05,(116.3)")
    assert "location of '福源记饺子'" in project("lookup", "--file", unreadable, status=2).err


def test_mistakes_in_keep_and_priority(project):
    write(project, a=[])
    for top, keys, told in (
        ("", {"keep": ["phone", "sources"]}, "'sources' in `keep` is taken"),
        ('priority = { phone = ["a"] }', {}, "Did you mean 'phones'"),
        ('priority = { name = ["b"] }', {}, "no source 'b'"),
    ):
        configure(project, top, a=keys)
        assert told in project("check", status=2).err


def test_wide_and_large_merchants_are_queued_until_someone_answers(project):
    door = SHOP | {"phone": "010-62981234"}
    configure(project, a={}, b={})
    copies = [HOSPITAL | {"id": f"h{number}"} for number in range(4)]
    write(project, a=[door | {"id": "1"}, *copies], b=[door | {"id": "1", "lat": 40.056}])
    project("merchants")
    queued = {row["reasons"][-1]: row for row in project("review", "--json").rows if row["merged"]}
    assert {row["name_a"] for row in queued.values()} == {SHOP["name"], HOSPITAL["name"]}
    assert "their merchant is large" in queued
    (wide,) = project("review", "--area", "wx4e", "--json").rows
    assert "their merchant is wide" in wide["reasons"]
    project("bind", wide["record_a"], wide["record_b"])
    assert len(project("review", "--json").rows) == 1


@pytest.mark.parametrize("phone", ["010-62981234", None])
def test_an_id_lasts_while_platforms_follow_a_move_one_by_one(project, phone):
    here = SHOP | {"id": "1", "phone": phone}
    there = here | {"address": "朝阳区建国路88号", "lat": 39.9, "lon": 116.46}
    configure(project, a={"unique": True}, b={"unique": True})
    seen = set()
    for a, b, options in ((here, here, []), (there, here, []), (there, here, ["--full"]), (there, there, [])):
        write(project, a=[a], b=[b])
        project("merchants", *options)
        seen |= set(links(project).values())
    assert len(seen) == 1


def test_offers_in_names_and_further_fields_change_no_id(project):
    rows = {name: table.to_pylist() for name, table in sample_merchants(1500, 8).items()}
    configure(project, guide={}, delivery={"id": None})
    write(project, **rows)
    project("merchants")
    before = links(project)
    rows["guide"][:40] = [row | {"name": f"【新品5折】{row['name']}"} for row in rows["guide"][:40]]
    configure(project, guide={}, delivery={"id": None, "website": "hours"})
    write(project, **rows)
    project("merchants")
    assert links(project) == before


@pytest.mark.parametrize("first", ["a", "z"])
def test_in_a_split_the_place_keeps_the_id_and_its_parts_get_new_ones(project, first):
    configure(project, a={})
    wards = [HOSPITAL | {"id": f"w{number}", "name": f"永宁医院{number}号楼"} for number in range(1, 5)]
    write(project, a=[HOSPITAL | {"id": first}, *wards])
    project("merchants")
    for action in ("bind", "undo"):
        before = links(project)
        for ward in wards:
            project(action, f"a:{first}", f"a:{ward['id']}")
        project("merchants")
    assert [name for name, merchant in links(project).items() if merchant in before.values()] == [f"a:{first}"]


def test_a_model_of_an_earlier_release_is_set_aside_with_a_warning(project):
    configure(project, a={})
    write(project, a=[SHOP | {"id": "1"}, SHOP | {"id": "2"}])
    project.write("warehouse/merchant_model.json", json.dumps({"format": 1, "features": [], "first": [], "second": []}))
    assert "Run `sketchlake train` again" in project("merchants").err
    assert len(set(links(project).values())) == 1


def test_train_installs_nothing_when_the_answers_teach_nothing(project):
    configure(project, guide={}, delivery={})
    write(project, **{name: table.to_pylist() for name, table in sample_merchants(1500, 8).items()})
    project("merchants")
    apart = {row["record_a"]: row for row in project("review", "--limit", 200, "--json").rows if not row["merged"]}
    lines = [
        f"{a},{row['record_b']},{int(number % 5 == 0)}" for number, (a, row) in enumerate(list(apart.items())[:26])
    ]
    labels = project.write("labels.csv", "\n".join(["source_a,id_a,source_b,id_b,match", *lines]).replace(":", ","))
    (trained,) = project("train", "--labels", labels, "--json").rows
    assert trained["accuracy_shipped"] > 0.6
    assert (trained["installed"], trained["model"]) == (False, None)
    assert not (project.folder / "warehouse/merchant_model.json").exists()
