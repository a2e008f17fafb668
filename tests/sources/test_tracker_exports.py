"""The example configs on the shapes that trackers export, and spreadsheets as people save them."""

import gzip
import json
from datetime import datetime

import pytest
import xlsxwriter

import sketchlake
from merchanting import configure
from servers import ROOT
from sketchlake.merchants.questions import local
from sketchlake.merchants.settings import Settings

# Visitor, site, and whether it is a view, a purchase or something to leave out.
VISITS = [("u1", "a.example", 0), ("u1", "b.example", 1), ("u2", "a.example", 0), ("u3", "a.example", 2)]


def ga4():
    def parameter(key, text=None, number=None):
        return {"key": key, "value": {"string_value": text, "int_value": number}}

    return [
        {
            "event_timestamp": 1772366400000000,
            "event_name": ["page_view", "purchase", "scroll"][kind],
            "event_params": [parameter("ga_session_id", number=7), parameter("page_location", f"https://{site}/x?y=1")],
            "user_pseudo_id": user,
            "geo": {"country": "Japan"},
            "device": {"category": "mobile"},
        }
        for user, site, kind in VISITS
    ]


def segment():
    return [
        {"type": ["page", "track", "identify"][kind], "timestamp": "2026-03-01T12:00:00.000Z"}
        | {"userId": user if kind else "", "anonymousId": "other" if kind else user}
        | {"context": {"page": {"url": f"https://{site}/"}}, "event": "Order Completed" if kind == 1 else None}
        for user, site, kind in VISITS
    ]


def snowplow():
    for user, site, kind in VISITS:
        cells = {
            4: "2026-03-01 12:00:00.000",
            6: ["page_view", "transaction", "page_ping"][kind],
            16: user,
            19: "JP",
            31: '"Sale',
            34: site,
        }
        yield "\t".join(cells.get(place, "") for place in range(1, 132))


def lines(rows):
    return "\n".join(map(json.dumps, rows)).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ga4/events.parquet", ga4()),
        ("ga4/events.json", lines(ga4())),
        ("segment/1772323200000.gz", gzip.compress(lines(segment()))),
        ("snowplow/part-0", "\n".join(snowplow())),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_the_example_configs_need_no_spark_and_init_finds_them(project, name, content):
    vendor = name.partition("/")[0]
    project.write(name, content)
    project.config.unlink()
    project("init", "--from", project.folder / vendor)
    assert project.config.read_text() == (ROOT / f"conf/examples/{vendor}.toml").read_text()
    assert "4 rows read = 3 accepted + 1 skipped" in project("sketch", "--engine", "embedded").err
    counts = [
        project.users(text, date="2026-03-01")
        for text in ("all", "site:a.example", "site:a.example AND segment:buyers")
    ]
    assert counts == [2, 2, 1]


def test_a_changed_computed_column_is_not_mixed_with_the_old_and_bad_lines_are_counted(project):
    project.write("logs/a.csv", "uid,ts,url\nu,2026-03-01,A\nragged\n")
    project.configure(more='max_rejected = 0.5\ncolumns = { site = "lower(url)" }')
    project("sketch")
    assert [(row["row"], row["file"]) for row in project.table("rejects")] == [
        ("ragged", str(project.folder / "logs/a.csv"))
    ]
    project.configure(more='columns = { site = "upper(url)" }')
    assert "another definition" in project("count", "site:a", status=2).err
    for sql, message in (
        ("lower(uri)", "no column 'uri'"),
        ("lower(", "not valid"),
        ("nothing(url)", "cannot evaluate"),
        ("array(array(url))", "single value"),
    ):
        project.configure(more=f'columns = {{ site = "{sql}" }}')
        assert message in project("sketch", status=2).err


CLEAN = [
    ["id", "name", "address", "phone", "lat", "lon"],
    ["7", "福源记", "上地路5号\n二楼", "01062981234", "40.05", "116.3"],
]


def workbook(path, *sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number + 1, 2, row)


def records(project, **keys):
    configure(project, a=keys)
    return local.read_sources(Settings.of(sketchlake.open(project.config).config)).to_pylist()


def test_a_merchant_list_is_the_same_however_it_is_saved(project):
    project.write("clean.csv", "\n".join(",".join(f'"{cell}"' for cell in row) for row in CLEAN))
    (clean,) = records(project, path="clean.csv")
    saved = "商户名单\r\n\r\n ID ;Name;ADDRESS;Phone;Lat;Lon\r\n;;;;;\r\n"
    saved += '7;福源记;"上地路5号\n二楼";01062981234;40,05;116,3\r\n'
    for encoding in ("utf-8-sig", "gb18030", "utf-16"):
        project.write("saved.csv", saved.encode(encoding))
        assert records(project, path="saved.csv", encoding=encoding) == [clean]
    typed = [["Merchants", datetime(2026, 1, 1)], [], CLEAN[0], [7, *CLEAN[1][1:4], 40.05, 116.3], [], [""] * 6]
    workbook(project.folder / "a.xlsx", [["Notes"]], typed)
    assert records(project, path="a.xlsx") == [clean]
    workbook(project.folder / "a.xlsx", typed, typed)
    assert "Set `sheet`" in project("check", status=2).err
    assert records(project, path="a.xlsx", sheet="Sheet2") == [clean]


@pytest.mark.parametrize("encoding", ["gb18030", "shift_jis"])
def test_another_encoding_is_never_read_as_garbage(project, encoding):
    project.write("a.csv", "id,name,address,phone,lat,lon\n1,大安食堂,中山道1,,,\n".encode(encoding))
    configure(project, a={"path": "a.csv"})
    assert "`encoding`" in project("merchants", status=2).err


def test_input_past_a_limit_is_refused(project):
    project.write("logs/a.csv", f"uid,ts,site\nu,2026-03-01,{'x' * 200_000}\n")
    assert project("check").status == 0
    assert "characters" in project("count", f"site:{'x' * 1_000_001}", status=2).err
    path = project.write("stops.csv", "lat,lon\n" + "1,2\n" * 100_001)
    assert "nearby-join" in project("nearby", "--stops", path, "--radius", 1, status=2).err
    path = project.write("stops.csv", f"lat,lon,note\n1,2,{'x' * 20_000_000}\n")
    assert "over 8 MB" in project("nearby", "--stops", path, "--radius", 1, status=2).err
