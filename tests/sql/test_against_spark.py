"""Every function that is evaluated in the task gives what Spark gives, on seeded rows of awkward values."""

# ruff: noqa: E501

import math
import random
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from sqlglot import exp

from sketchlake.errors import UserError
from sketchlake.sql.conditions import Condition
from sketchlake.sql.evaluator import Clock, Evaluator
from sketchlake.sql.inputs import TypedExpression
from sketchlake.sql.spark_text import spark_sql
from sketchlake.sql.types import spark_name, sql_type
from sketchlake.sql.usual_hosts import usual_hosts
from sketchlake.sql.values import NeedsSpark

ZONE = "America/New_York"
ROWS = 400
WORDS = ["", " ", "a", "ab", "A,b,", ",", "a/b/c", " pad\u3000", "ΟΔΟΣ ß İ ǰ ﬁ", "東京😀x", "it's", "a%b_", "x\\y"]
WORDS += ["abc\n", "ab\r\n", "a\x0bb\u2028", "K\u212a\u017f", "item-42?q=1", "12", "aXbXc"]
NUMBERS = ["0", "-7", "+3", " 12 ", "2.5", ".5", "1e3", "1e-20", "120210000000000001", "n/a", "", "NaN", "007"]
CASTS = [*NUMBERS, "1_000", "0x10", "1d", "\t5\n", "inf", "-Infinity", "5.", "3000000000", "1e400", "1,5", "1.005"]
CASTS += ["true", " No ", "Y", "t", "on", "99999999999999999999"]
URL_PARTS = [
    ["https://", "https://", "https://", "HTTP://", "//", "", "/", "mailto:", "a+b://", "1x://", "https:///", "x:/"],
    ["", "", "", "", "me@", "me:pw@", "a@b@"],
    [
        "a.example",
        "a.example",
        "WWW.b-c.example.",
        "a_b.example",
        "10.0.0.1",
        "10.0.0.256",
        "[::1]",
        "7",
        "é.example",
        "-a",
        "",
    ],
    ["", "", "", ":80", ":", ":x"],
    ["", "/", "/a/b.html", "/a/b.html", "/a b", "/%41", "/%4", "/東京", "/a:b;c", "/[x]", "//x"],
    ["", "", "?", "?q=1&r=2", "?r=[1]&q=", "?xq=1?q=2", "?q=a|b"],
    ["", "", "", "#", "#top?q=3", "#a#b"],
]
# Around both changes of the clocks.
MOMENTS = [datetime(2026, 3, 8, 5), datetime(2026, 11, 1, 4), datetime(2025, 12, 31, 22), datetime(1969, 12, 31, 20)]


def awkward_rows():
    rng = random.Random(16)

    def column(make, kind=None):
        return pa.array([None if rng.random() < 0.1 else make() for _ in range(ROWS)], kind)

    def one_of(values, kind=None):
        return column(lambda: rng.choice(values), kind)

    def moment():
        return rng.choice(MOMENTS) + timedelta(minutes=30 * rng.randrange(12), microseconds=rng.choice([0, 999_999]))

    def parameter():
        value = {"text": rng.choice([None, *WORDS]), "number": rng.choice([None, 1, 7])}
        return {"key": rng.choice(["page", "id", None]), "value": rng.choice([None, value, value])}

    doubles = [0.0, -0.0, 0.1, 0.5, 1.005, 2.5, -2.5, -7.25, 1e18, 1e300, math.nan, math.inf]
    return pa.table(
        {
            "s": one_of(WORDS),
            "t": one_of(["", "a", "b", ",", "X", "東京"]),
            "num": one_of(NUMBERS),
            "raw": one_of(CASTS),
            "url": column(lambda: "".join(map(rng.choice, URL_PARTS))),
            "i": one_of([0, 1, -1, 2, 7, -7, 10**6, 120210000000000001]),
            "j": one_of([1, -1, 2, -3, 5]),
            "k": one_of([-30, -3, -1, 0, 1, 2, 30], pa.int8()),
            "x": one_of(doubles),
            "f": one_of([0.1, 2.5], pa.float32()),
            "money": one_of([Decimal("0.10"), Decimal("-2.55"), Decimal("1999.99")], pa.decimal128(10, 2)),
            "b": one_of([True, False]),
            "ts": column(lambda: moment().replace(tzinfo=UTC), pa.timestamp("us", "UTC")),
            "local": column(moment, pa.timestamp("us")),
            "d": one_of([date(2026, 3, 8), date(2026, 11, 1), date(1960, 2, 29)]),
            "tags": column(lambda: rng.choices(["a", "b", "", None], k=rng.randrange(4)), pa.list_(pa.string())),
            "params": column(lambda: [parameter() for _ in range(rng.randrange(4))]),
            "m": one_of([[], [("a", 1)], [("a", None), ("b", 2)]], pa.map_(pa.string(), pa.int64())),
        }
    )


EXPRESSIONS = r"""
s = t; s <> 'a'; s >= 'a'; s <=> t; s IS DISTINCT FROM t; s < t; num <= raw; s IN ('a', "ab", NULL); s NOT IN ('a', t)
i > j; i = 120210000000000001; x > 0.1; x = x; x >= i; f > 0.1; f = x; money = 0.1; money < x; money > k; i < 1.5; k < 1000
i BETWEEN -1 AND 7; x NOT BETWEEN 0 AND 1; i IN (1, 2.0); i = '7'; x < '0.5'; b = 'true'; b IS TRUE; b IS NOT FALSE
b AND i > 0; b OR i > 0 OR s = 'a'; NOT b; !b; s IS NULL; tags IS NOT NULL; isnull(x); isnotnull(x); NULL; NULL = 1
i <> 0 AND j / i > 0; i = 0 OR j % i = 0; if(i = 0, NULL, 1 / i); CASE WHEN b THEN i WHEN x > 0 THEN 0.5 END
CASE s WHEN 'a' THEN 'one' WHEN t THEN 'same' ELSE s END; coalesce(s, t, 'z'); nvl(i, x); ifnull(money, 0); nullif(s, '')
nullif(i, 1.0); greatest(i, j, 3); least(x, 1); greatest(s, t); coalesce(tags, array('z'))
i + j; i - 1; i * j; k * 1000; x + i; x * f; f + f; money + 1; money * 1.5; money - i; i * 0.01; -i; -money; abs(x); abs(k)
i / j; x / j; k / 100.0; money / 3; k / 0.7; i div j; money div 0.3; i % j; mod(x, j); money % 2; pmod(i, j); pmod(x, 3); i + NULL
round(x); round(x, 2); round(money, 1); round(i); floor(x); ceil(x); floor(money); ceil(money); floor(i)
num > 0; num = 120210000000000001; num BETWEEN 120210000000000000 AND 120210000000000002; num % 2; num div 5; num + 1 > 3
num * 2 >= 5; num * x; num / 4; coalesce(num, 0) > 1; nullif(num, '') > 1; num IN (0, 12); num > i; num < x; pmod(num, 10)
try_cast(raw AS BIGINT); try_cast(raw AS INT); try_cast(raw AS DOUBLE); try_cast(raw AS BOOLEAN); try_cast(raw AS DECIMAL(10, 2))
cast(i AS STRING); string(b); cast(d AS STRING); try_cast(x AS BIGINT); try_cast(i AS SMALLINT); cast(money AS INT); i::double
cast(b AS INT); cast(x AS BOOLEAN); cast(money AS DOUBLE); cast(money AS DECIMAL(8, 1)); cast(NULL AS STRING); 10L; 1e3; .5
lower(s); upper(s); length(s); trim(s); ltrim(s); rtrim(s); substring(s, k); substr(s, k, j); left(s, k); right(s, k)
replace(s, t); replace(s, t, '-'); instr(s, t); contains(s, t); startswith(s, t); endswith(s, t); md5(s); sha1(s); length(i)
concat(s, 'Z'); concat(s, i); s || t; concat_ws('-', s, t, i); concat_ws(t, s, s); 'a\tb\'\d\%\u00e9'; r'\d'
s LIKE 'a%'; s NOT LIKE '_b%'; s LIKE '%\\%%'; s LIKE '%\_'; s LIKE '___'; s ILIKE 'A%'; s ILIKE '%οδος%'; i LIKE '1%'
s RLIKE '^a.*c$'; s RLIKE 'b$|^$'; s RLIKE r'a\sb.'; s RLIKE '(?i)^[j-l]k'; s RLIKE '(?i)s$'; regexp_like(s, r'[^\w\s]{2,}')
regexp_extract(s, r'(\d+)'); regexp_extract(s, '([a-c]+)$', 0); regexp_extract(s, '(x)?(a.*?)[,/]', 2); regexp_extract(s, '(x)?a')
regexp_replace(s, '[aeiou]', '*'); regexp_replace(s, r'(\w)(\w)', '$2$1'); regexp_replace(s, 'b.*$', ''); regexp_replace(s, '^a', '')
split(s, ','); split(s, '[X/]'); split(s, r'\s+'); split(s, ',')[0]; split_part(s, '/', 2); split_part(s, ',', -1)
substring_index(s, '/', 2); substring_index(s, 'X', -2); substring_index(s, ',', -9)
try_parse_url(url, 'HOST'); try_parse_url(url, 'PATH'); try_parse_url(url, 'QUERY'); try_parse_url(url, 'QUERY', 'q')
try_parse_url(url, 'REF'); try_parse_url(url, 'PROTOCOL'); parse_url('https://a.example/' || md5(s), 'HOST')
array(s, t); size(tags); array_contains(tags, 'a'); array_contains(tags, t); array_join(tags, '+'); get(tags, 1)
try_element_at(tags, -1); element_at(array(i, j), 2); m['a']; element_at(m, t); filter(tags, v -> v <> t)
transform(tags, v -> upper(v)); exists(tags, v -> v = 'a'); forall(tags, v -> v = 'a'); get(params, 0)['key']
get(filter(params, p -> p.key = 'page'), 0).value.text; filter(params, p -> p.VALUE.number > 1).key
exists(params, p -> array_contains(tags, p.value.text)); exists(params, p -> exists(tags, v -> v = p.value.text))
ts > '2026-03-08 02:30:00'; ts <= '2026-11-01 01:30:00'; ts >= '2026-03-08'; ts < '2026-03-08T07:00:00Z'; ts >= d
ts BETWEEN TIMESTAMP '2026-01-01 00:00:00' AND '2026-11-01T05:00:00+01:00'; local > '2026-03-08 06:00'; local >= d
d = '2026-03-08'; d >= '2026-03-08 10:00:00'; d > DATE '2026-3-9'; to_date(ts); date(local); cast(ts AS DATE); to_timestamp(d)
year(ts); quarter(d); month(ts); day(ts); dayofmonth(local); dayofweek(ts); weekday(d); hour(ts); hour(local); minute(ts); second(ts)
timestamp_micros(i); timestamp_millis(j); timestamp_seconds(k); hour(timestamp_seconds(j)); cast(ts AS TIMESTAMP_NTZ)
"""
STOPPED = """
1 / i; i % k; i div k; x / 0; i * i; cast(raw AS INT); cast(x AS INT); raw > 0; tags[2]; element_at(tags, 3)
parse_url(url, 'HOST'); s AND b
"""
LEFT_TO_SPARK = {
    "soundex(s)": "soundex",
    "lower(date_format(ts, 'yyyy'))": "date_format",
    "trim(BOTH 'a' FROM s)": "trim",
    "s RLIKE '(?<=a)b'": "regexp_like",
    r"s RLIKE r'\ba'": "regexp_like",
    "regexp_replace(s, 'a*', '-')": "regexp_replace",
    "cast(x AS STRING)": "cast",
    "read_text('notes.txt')": "read_text",
    "aggregate(tags, '', (a, v) -> a || v)": "aggregate",
}


def listed(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split("; ")]


def evaluate(sql, table):
    condition = Condition(sql)
    columns = {name: table[name].combine_chunks() for name in condition.columns()}
    return Evaluator("it", condition, Clock(ZONE), is_test=False)(columns, len(table))


@pytest.fixture(scope="module")
def oracle(spark):
    """Spark's values of expressions, by way of the text that a job would send it."""
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", ZONE)
    session.conf.set("spark.sql.ansi.enabled", True)
    session.conf.set("spark.sql.codegen.wholeStage", False)
    table = awkward_rows()
    types = {field.name: sql_type(field.type) for field in table.schema}
    frame = session.createDataFrame(table, ", ".join(f"{name} {spark_name(kind)}" for name, kind in types.items()))

    def values(texts):
        inputs, results = [], []
        for number, text in enumerate(texts):
            expression = TypedExpression(Condition(text), types)
            inputs += [f"{each.column} AS e{number}c{place}" for place, each in enumerate(expression.inputs)]
            results.append(f"{spark_sql(expression, f'e{number}')} AS r{number}")
        return frame.selectExpr(*inputs).selectExpr(*results).toArrow().columns

    return values


def is_same(ours, sparks):
    if isinstance(sparks, float) and math.isnan(sparks):
        return math.isnan(ours)
    return ours == sparks and isinstance(ours, bool) == isinstance(sparks, bool)


def nested_expressions(count, seed):
    """Each has another expression of the same type in the place of a column."""
    rng = random.Random(seed)
    table = awkward_rows()
    # Spark's small integers overflow where the task's do not, and a text's number may be anything.
    texts = [sql for sql in listed(EXPRESSIONS) if not re.search(r"->|\b(k|num|raw|NULL)\b", sql)]
    types = {sql: sql_type(evaluate(sql, table).type) for sql in texts}
    with_columns = [sql for sql in texts if Condition(sql).columns()]
    nested = []
    while len(nested) < count:
        outer = rng.choice(with_columns)
        column = rng.choice(list(Condition(outer).parse().find_all(exp.Column)))
        place = column.this.meta
        if inner := [sql for sql in texts if types[sql] == table[column.name].type]:
            sql = f"{outer[: place['start']]}({rng.choice(inner)}){outer[place['end'] + 1 :]}"
            with suppress(NeedsSpark, UserError):
                evaluate(sql, table)
                nested.append(sql)
    return nested


def test_each_function_equals_spark(oracle):
    assert_equal_to_spark(listed(EXPRESSIONS), oracle)


def test_functions_of_functions_equal_spark(oracle):
    assert_equal_to_spark(nested_expressions(150, seed=1), oracle)


def assert_equal_to_spark(texts, oracle):
    table = awkward_rows()
    differences = []
    for sql, expected in zip(texts, oracle(texts), strict=True):
        try:
            pairs = zip(evaluate(sql, table).to_pylist(), expected.to_pylist(), strict=True)
        except Exception as error:
            differences.append(f"{sql}: {error!r}")
            continue
        wrong = [(row, ours, sparks) for row, (ours, sparks) in enumerate(pairs) if not is_same(ours, sparks)]
        for row, ours, sparks in wrong[:3]:
            given = [table[name][row].as_py() for name in Condition(sql).columns()]
            differences.append(f"{sql} of {given} is {ours!r}, and in Spark {sparks!r}")
    assert not differences, "\n".join(differences)


def test_the_quick_way_to_a_host_agrees_with_the_grammar():
    rng = random.Random(0)
    signs = [*"aaabbb1-..//?#%:@_ [é", "%4f", "com"]
    urls = [
        rng.choice(["https://"] * 9 + ["://", "a:/"]) + "".join(rng.choices(signs, k=rng.randrange(9)))
        for _ in range(30_000)
    ]
    table = pa.table({"url": [None, *urls]})[1:]
    assert len(usual_hosts(table["url"].combine_chunks()).drop_null()) > 2000
    assert evaluate("try_parse_url(url, 'HOST')", table) == evaluate("try_parse_url(url || '', 'HOST')", table)


@pytest.mark.parametrize("sql", listed(STOPPED))
def test_what_stops_spark_stops_the_task(oracle, sql):
    with pytest.raises(Exception, match="SQLSTATE"):
        oracle([sql])
    with pytest.raises(UserError, match="Cannot evaluate"):
        evaluate(sql, awkward_rows())


@pytest.mark.parametrize(("sql", "name"), LEFT_TO_SPARK.items())
def test_any_other_function_is_named_and_left_to_spark(sql, name):
    with pytest.raises(NeedsSpark, match=f"^{name}$"):
        evaluate(sql, awkward_rows())
