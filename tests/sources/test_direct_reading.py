"""Files as users save them, through the readers that need no Spark."""

import bz2
import gzip
import tracemalloc
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from sketchlake import UserError
from sketchlake.audiences.events import open_events
from sketchlake.audiences.jobs.sketch_task import PARTIALS, collect_partials
from sketchlake.config_file import load_config
from sketchlake.days import DayRange, numbered_day
from sketchlake.sketches.samples import Sizes
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.files import list_files
from sketchlake.sources.source import Malformed

CLEAN = 'uid,ts,site\n007,2026-03-01 10:00:00,東京\n2,2026-03-02 10:00:00,"a, ""b"""\n'
EXPECTED = [("007", "2026-03-01", "東京"), ("2", "2026-03-02", 'a, "b"')]
MARCH_5 = DayRange.parse("2026-03-05")


def read(project, days=DayRange()):  # noqa: B008
    source, parser = open_events(load_config(project.config), days)
    account, rows = RowAccount(), []
    for batch in (batch for piece in source.pieces() for batch in source.reader().read(piece)):
        if isinstance(batch, Malformed):
            account.reject_lines(batch)
        elif len(batch.columns["uid"]):
            events = parser.parse(batch, account)
            for day, numbers in events.rows_by_day.items():
                for row in numbers:
                    values = [column[row].as_py() for column in events.values.values()]
                    rows.append((events.users[row].as_py(), str(numbered_day(day)), *values))
    return sorted(rows), account.tally


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("A.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", CLEAN.rstrip()),
        ("a.csv", "Export of uid, by day\n\n,,\n" + CLEAN),
        ("a.csv", CLEAN.replace("\n", "\n\n,,\n  \n")),
        ("a.csv", CLEAN.replace("uid,ts,site", '" UID ",Ts , SITE')),
        ("a.csv", CLEAN.replace("\n", ",,\n")),
        ("a.csv", 'sep=;\nsite;uid;ts\n東京;007;01.03.2026 10:00\n"a, ""b""";2.0;02.03.2026 10:00\n'),
        ("a.tsv", 'uid\tts\tsite\n007\t1772359200\t東京\n2\t"1772445600000"\ta, "b"\n'),
        ("a.csv", 'note,uid,ts,site\n"two\nlines",007,2026-03-01,東京\n,2,2026-03-02,"a, ""b"""\n'),
        ("a.csv.gz", gzip.compress(CLEAN.encode())),
        ("a.csv.bz2", bz2.compress(CLEAN.encode())),
        ("a.csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True)),
    ],
    ids=range(14),
)
def test_a_saved_csv_reads_as_the_clean_one(project, name, content):
    project.write(f"logs/{name}", content)
    project.write("logs/header-only.csv", "uid,ts,site")
    project.write("logs/empty.csv", "")
    rows, tally = read(project)
    assert (rows, tally.rejected) == (EXPECTED, {})


@pytest.mark.parametrize("encoding", ["gb18030", "shift_jis", "utf-16"])
def test_another_encoding_works_when_named_and_is_never_garbage(project, encoding):
    project.write("logs/a.csv", CLEAN.encode(encoding))
    if encoding == "utf-16":
        with pytest.raises(UserError, match="Set `encoding`"):
            read(project)
    else:
        rows, tally = read(project)
        assert rows == EXPECTED[1:]
        assert "set `encoding`" in str(tally)
    project.configure(more=f'encoding = "{encoding}"')
    assert read(project)[0] == EXPECTED


def test_ragged_lines_are_rejected_one_by_one(project):
    project.write("logs/a.csv", CLEAN + '3,2026-03-01\n4,2026-03-01,a,b\n"5,2026-03-01,a\n6,2026-03-01,a\n')
    rows, tally = read(project)
    assert (rows, tally.rejected.total()) == (EXPECTED, 4)


def test_a_stray_quote_cannot_swallow_rows(project):
    project.write("logs/a.tsv", 'uid\tts\tsite\tnote\n1\t2026-03-01\ta\t"oops\n2\t2026-03-01\ta\tx\n')
    with pytest.raises(UserError, match="quoting = false"):
        read(project)
    project.configure(more="quoting = false")
    assert [row[0] for row in read(project)[0]] == ["1", "2"]


def test_nested_fields_maps_partitions_and_files_that_differ(project):
    project.configure(dimensions='["geo.country", "params.utm", "shop", "added"]')
    params = pa.array([[("utm", "mail")]], pa.map_(pa.string(), pa.string()))
    common = {"ts": [date(2026, 3, 1)], "geo": [{"city": "x", "Country": "JP"}], "params": params}
    project.write("logs/shop=01/a.parquet", {"uid": [1.0], **common})
    project.write("logs/shop=a%2Fb/a.parquet", {"uid": ["2"], "added": [True], **common})
    project.write("logs/shop=__HIVE_DEFAULT_PARTITION__/a.parquet", {"uid": [3], **common})
    assert read(project)[0] == [
        ("1", "2026-03-01", "JP", "mail", "01", None),
        ("2", "2026-03-01", "JP", "mail", "a/b", "true"),
        ("3", "2026-03-01", "JP", "mail", None, None),
    ]


def test_int96_times_are_instants(project):
    project.configure(top='timezone = "Asia/Tokyo"')
    row = {"uid": "u", "ts": datetime(2026, 3, 1, 20, tzinfo=UTC), "site": "a"}
    project.write("logs/a.parquet", [row], use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(project)[0] == [("u", "2026-03-02", "a")]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("logs", ["a.csv", "x/b.csv", "x/y/c.csv", "z[1].tsv"]),
        ("logs/*.csv", ["a.csv"]),
        ("logs/?", ["x/b.csv", "x/y/c.csv"]),
        ("logs/**/*.csv", ["a.csv", "x/b.csv", "x/y/c.csv"]),
        ("logs/z[1].tsv", ["z[1].tsv"]),
    ],
)
def test_globs(project, pattern, names):
    for name in ["a.csv", "x/b.csv", "x/y/c.csv", "z[1].tsv", "_SUCCESS", ".a.csv.crc", "_temporary/0/d.csv"]:
        project.write(f"logs/{name}", "x")
    found = list_files(f"{project.folder}/{pattern}")
    assert [file.location for file in found] == [f"{project.folder}/logs/{name}" for name in names]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.parquet": "not parquet"}, "Cannot read .*a.parquet"),
        ({"a.csv.gz": gzip.compress(CLEAN.encode() * 999)[:-20]}, "Cannot read .*a.csv.gz"),
        ({"a.log": CLEAN}, "Set `format`"),
        ({"a.csv": CLEAN, "b.json": "{}"}, "mixes formats"),
        ({"a.csv": CLEAN, "b.csv": "ts,site\n"}, "b.csv has no column 'uid'"),
        ({"a.csv": "uid,ts,site,uid\n"}, "two columns named 'uid'"),
        ({"a.json": CLEAN}, "no JSON objects"),
        ({"a.json.gz": gzip.compress(b'{"uid": 1}' * 999)[:-20]}, "Cannot read .*a.json.gz"),
        ({"t/_delta_log/0.json": "{}", "t/day=1/a.parquet": "x"}, "is a Delta table"),
    ],
)
def test_bad_input_is_named(project, files, message):
    for name, content in files.items():
        project.write(f"logs/{name}", content)
    with pytest.raises(UserError, match=message):
        read(project)


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "America/Los_Angeles"])
@pytest.mark.parametrize(
    "stored",
    [
        lambda time: time,
        lambda time: time.replace(tzinfo=None),
        lambda time: time.date(),
        lambda time: int(time.timestamp()),
        lambda time: time.timestamp() * 1000,
        lambda time: time.isoformat(),
    ],
)
def test_a_dated_run_skips_files_by_statistics_and_misses_nothing(project, zone, stored):
    project.configure(top=f'timezone = "{zone}"')
    for day in range(12):
        times = [datetime(2026, 3, 1, tzinfo=UTC) + timedelta(day, hours=hour) for hour in range(24)]
        rows = [{"uid": str(time), "ts": stored(time), "site": "a"} for time in times]
        project.write(f"logs/{day}.parquet", rows, row_group_size=5)
    assert read(project, MARCH_5)[0] == [row for row in read(project)[0] if row[1] == "2026-03-05"]
    assert len(open_events(load_config(project.config), MARCH_5)[0].files) <= 4


def test_a_dated_run_skips_partitions_but_finds_late_events(project):
    late = {"uid": "late", "ts": date(2026, 3, 5), "site": "a"}
    project.write("logs/dt=2026-03-01/a.parquet", "damaged")
    project.write("logs/dt=2026-03-20/a.parquet", [late])
    project.write("logs/dt=2026-03-21/a.parquet", "damaged")
    assert read(project, MARCH_5)[0] == [("late", "2026-03-05", "a")]
    project.configure(path="text")
    for day in (1, 8, 20):
        project.write(f"text/year=2026/month=3/day={day}/a.csv", f"uid,ts,site\n{day},2026-03-05,a\n")
    assert [row[0] for row in read(project, MARCH_5)[0]] == ["8"]


def test_a_task_stays_within_its_memory_budget(project):
    rng = np.random.default_rng(0)
    for part in range(12):
        sites = pa.array(rng.integers(1_000_000, size=100_000)).cast(pa.string())
        project.write(f"logs/{part}.parquet", {"uid": sites, "ts": np.full(100_000, 1_772_379_000), "site": sites})
    source, parser = open_events(load_config(project.config))

    def peak(budget):
        tracemalloc.start()
        batches = (batch for piece in source.pieces() for batch in source.reader().read(piece))
        sent = collect_partials(parser, Sizes(14, 2048, 400_000), batches, RowAccount(), budget)
        partials = (PARTIALS.open(message.data) for message in sent if message.channel == PARTIALS.id)
        assert sum(sum(partial["events"].to_numpy()) for partial in partials) == 2 * 1_200_000
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(1 << 30) > 100 << 20
    assert peak(16 << 20) < 64 << 20


@pytest.mark.parametrize("piece_bytes", [1 << 20, 333, 41])
@pytest.mark.parametrize("block_bytes", [1 << 20, 300])
def test_json_gives_the_same_rows_however_it_is_cut(project, monkeypatch, piece_bytes, block_bytes):
    monkeypatch.setattr("sketchlake.formats.json_lines._PIECE_BYTES", piece_bytes)
    monkeypatch.setattr("sketchlake.formats.json_reader._BLOCK_BYTES", block_bytes)
    written = {
        "7": "7",
        '"7"': "7",
        "1.50": "1.50",
        "12345678901234567890123": "12345678901234567890123",
        "true": "true",
    }
    written |= {number: number for number in ("-1E+15", "0.00000001", "0.10000000000000001", "2.0", "0.25")}
    written |= {"NaN": None, "null": None, '"\\u00e9 \\"site\\": 5"': 'é "site": 5'}
    broken = ['{"uid": "x", "geo": {', '{"uid": "a\\', "null", "[1]", '{"uid": "\\ud800"}', '{"uid": 01}', "{"]
    rng, lines, expected = np.random.default_rng(0), [], []
    for number in range(300):
        site = rng.choice(list(written))
        lines.append(f'{{"uid":{number}, "ts":1, "x": [{{"site": 3}}], "geo": {{"site" : {site}}}}}')
        expected.append((str(number), written[site]))
        lines += [broken[number // 40 % len(broken)], " "] * (number % 40 == 39)
    project.write("logs/a.json", "\ufeff" + "\r\n".join(lines))
    project.configure(dimensions='{ site = "geo.site" }')
    rows, bad = [], []
    for batch in open_events(load_config(project.config))[0].local_batches():
        if isinstance(batch, Malformed):
            bad += batch.lines
        else:
            rows += zip(batch.columns["uid"].to_pylist(), batch.columns["geo.site"].to_pylist(), strict=True)
    assert (rows, bad) == (expected, broken)


def test_a_bad_byte_in_json_of_another_encoding_spoils_only_its_line(project):
    good = '{"uid": "北京", "ts": 1, "site": "a"}\n'.encode("gb18030")
    project.write("logs/a.json", good + good.replace(b'"a"', b'"\xff"') + good + good[:10])
    project.configure(more='encoding = "gb18030"')
    *bad, rows = open_events(load_config(project.config))[0].local_batches()
    assert (sum(len(each.lines) for each in bad), rows.columns["uid"].to_pylist()) == (2, ["北京"] * 2)
