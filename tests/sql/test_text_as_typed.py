"""The same rows meet the same rules, whether a file has types or only text."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from sketchlake.config import Config
from sketchlake.errors import UserError
from sketchlake.sources.opening import open_source
from sketchlake.sources.source import Request
from sketchlake.sources.times import to_instants
from sketchlake.sql.conditions import Condition
from sketchlake.sql.evaluator import Clock, Evaluator

FIRST = 120210000000000000
TIMES = ["2026-03-01T14:59:59Z", "2026-03-01T15:00:00Z", "2026-03-08T10:00:00Z", "2026-03-08T15:00:00Z"]
ROWS = [
    {"n": n, "c": FIRST + n, "a": [0.5, 9, 10, None][n], "b": 10, "ts": TIMES[n], "member": n % 2 == 0}
    for n in range(4)
]


def opened(path, rules=(), **keys):
    events = {"path": str(path), "user": "n", **keys}
    config = Config.model_validate({"warehouse": "w", "timezone": "Asia/Tokyo", "events": events})
    return open_source("events", config.events, Request(["n"], conditions={rule: Condition(rule) for rule in rules}))


@pytest.fixture(scope="module", params=["parquet", "csv", "jsonl"])
def log(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / f"a.{request.param}"
    table = pa.Table.from_pylist(ROWS)
    if request.param == "parquet":
        pq.write_table(table.set_column(4, "ts", table["ts"].cast(pa.timestamp("ns", "UTC"))), path)
    elif request.param == "csv":
        pyarrow.csv.write_csv(table, path)
    else:
        path.write_text("\n".join(map(json.dumps, ROWS)))
    return path


@pytest.mark.parametrize(
    ("rule", "matches"),
    [
        (f"c BETWEEN {FIRST + 1} AND {FIRST + 2}", [1, 2]),
        (f"c > {FIRST + 2} OR c IN ({FIRST})", [0, 3]),
        ("c % 2 = 1", [1, 3]),
        ("pmod(c * 31 + 1, 4) = 0", [1]),
        (f"c div 2 = {FIRST // 2 + 1}", [2, 3]),
        (f"c - n = {FIRST} AND a > 0.75", [1, 2]),
        ("a > 0", [0, 1, 2]),
        ("a BETWEEN 1 AND 9.5", [1]),
        ("coalesce(a, 0) * 2 >= 20", [2]),
        ("A IN (9, 10)", [1, 2]),
        ("a < b", [0, 1]),
        ("a / b > 0.5", [1, 2]),
        ("member", [0, 2]),
        ("coalesce(n, 'none') = '1'", [1]),
        ("NOT member AND n > 1", [3]),
        ("ts BETWEEN '2026-03-02 00:00:00' AND '2026-03-08 23:59:59'", [1, 2]),
        ("ts >= '2026-03-09'", [3]),
        ("ts = '2026-03-08 19:00:00'", [2]),
        ("to_date(ts) = '2026-03-02'", [1]),
        ("hour(ts) BETWEEN 18 AND 23", [0, 2]),
    ],
)
def test_a_rule_means_the_same_in_every_format(log, rule, matches):
    source = opened(log, [rule])
    assert source.workload.needs_spark is None
    [batch] = source.local_batches()
    assert [int(n) for n in batch.columns["n"].filter(batch.conditions[rule]).to_pylist()] == matches


def test_where_comes_before_all_that_it_does_not_need(log):
    source = opened(log, ["share > 4"], where="Odd", columns={"share": "b / n", "odd": "n % 2 = 1"})
    [batch] = source.local_batches()
    assert batch.conditions["share > 4"].to_pylist() == [True, False]


def test_a_function_for_spark_is_named(log):
    assert opened(log, where="soundex(ts) = 'a'").workload.needs_spark == "evaluating `soundex` in `where`"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"tag": "explode(split(ts, 'T'))"}, "explode makes several rows"),
        ({"tag": "posexplode_outer(array(n))"}, "several rows"),
        ({"x": "y", "y": "x"}, "made of itself"),
        ({"a": "n"}, "has a column 'a' already"),
    ],
)
def test_computed_columns_that_are_refused(log, columns, message):
    with pytest.raises(UserError, match=message):
        opened(log, columns=columns)


def on_text(rule, values):
    return Evaluator("the rule", Condition(rule), Clock(), is_test=True)({"a": values}, len(values)).to_pylist()


def test_text_that_would_be_misread_stops_the_run_and_a_missing_value_does_not():
    assert on_text("a > 0", pa.array(["n/a", "", "1e-20"])) == [None, None, True]
    assert on_text("a > '2026-01-01'", pa.array(["never", "0000-00-00", "2026/3/1"])) == [None, None, True]
    assert on_text("a > 0", pa.array(["1", "1", "1", "12,5"]).dictionary_encode()[:3]) == [True] * 3
    with pytest.raises(UserError, match="'12,5' is not a plain number"):
        on_text("a > 0", pa.array(["1", "1", "12,5"]).dictionary_encode())
    with pytest.raises(UserError, match="'01/02/2026' of a is not a time"):
        on_text("a > '2026-01-01'", pa.array(["01/02/2026"]))


def test_a_time_is_one_instant_however_it_is_written():
    forms = ["2026-03-01T06:30:15Z", "2026/3/1 3:30:15 PM", "01.03.2026 15:30:15", "20260301153015", "1772346615"]
    forms += ["01/Mar/2026:01:30:15 -0500", "1772346615000", "46082.6460069444", " 2026-03-01 15:30:15.000 "]
    assert set(to_instants(pa.array(forms), "Asia/Tokyo").to_pylist()) == {datetime(2026, 3, 1, 6, 30, 15, tzinfo=UTC)}
    local = pa.array(["2026-03-08 02:30:00", "2026-11-01 01:30:00", "1960-02-29"])
    assert [each.hour for each in to_instants(local, "America/New_York").to_pylist()] == [7, 5, 5]


def test_a_long_list_keeps_the_order_of_the_rows():
    listed = ", ".join(f"'u{n}'" for n in range(0, 9000, 3))
    assert on_text(f"a IN ({listed})", pa.array(f"u{n}" for n in range(9000))) == [True, False, False] * 3000
