from datetime import date
from fnmatch import fnmatchcase

import pyarrow as pa
import pytest

from sketchlake import UserError
from sketchlake.audiences.expression import ALL, And, During, Event, Like, Not, OnDays, Or, Term, Then, as_text
from sketchlake.audiences.parsing import ExpressionError, parse
from sketchlake.audiences.store import matches

A, B, C = (Term("d", value) for value in "abc")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("d:a OR d:b AND d:c", Or((A, And((B, C))))),
        ("(d:a or d:b)And not d:c", And((Or((A, B)), Not(C)))),
        ("NOT d:a AND d:b", And((Not(A), B))),
        ("  ALL ", ALL),
        ("not(not(all))", Not(Not(ALL))),
        ('country:"United Kingdom (GB)"', Term("country", "United Kingdom (GB)")),
        (r'"page title":"say \"hi\""', Term("page title", 'say "hi"')),
        ("url:https://a.example/x?y=1", Term("url", "https://a.example/x?y=1")),
        ("geo.country:日本\u3000AND\u3000d:a", And((Term("geo.country", "日本"), A))),
        ("state:OR OR not:and", Or((Term("state", "OR"), Term("not", "and")))),
        ("NOT d:a on 3+ days THEN d:b AND d:c", And((Then((Not(OnDays(A, 3)), B), (None,)), C))),
        ("d:a THEN d:b WITHIN 1 DAY THEN d:c", Then((A, B, C), (1, None))),
        ("d:a DURING 2026-03-02.. OR d:b DURING -13..-7", Or((During(A, date(2026, 3, 2), None), During(B, -13, -7)))),
        ("d:a DURING LAST 7 DAYS 3+ TIMES", During(Event(A, 3), -6, 0)),
        ("EVENT(d:a AND NOT d:b) 2+ TIMES", Event(And((A, Not(B))), 2)),
        ('NOT event LIKE "https://a b/*"', Not(Like("event", "https://a b/*"))),
    ],
)
def test_parses(text, expected):
    assert parse(text) == parse(as_text(expected)) == expected


@pytest.mark.parametrize("glob", ["*", "a?", "[a-c]*", "[!a]?", "a[", "[*]", "*.b", "日?", "(a)+", "[]]", "a\\*"])
def test_a_glob_fits_what_pythons_does(glob):
    values = ["a", "ab", "Ab", "b\n", "a[", "*", "a.b", "axb", "日本", "(a)+", "]", "a\\b"]
    found = matches(pa.array(values), Like("d", glob).regex_after()).to_pylist()
    assert found == [fnmatchcase(value, glob) for value in values]


@pytest.mark.parametrize(
    ("text", "place", "remedy"),
    [
        ("d:a ON 3 DAYS", "3", "ON 3+ DAYS"),
        ("d:a 3 TIMES", "3", "3+ TIMES"),
        ("d:a 0+ TIMES", "0+", "at least 1"),
        ("d:a DURING -7..-13", "-7..-13", "-13..-7"),
        ("d:a DURING 2026-02-30..", "2026-02-30..", "no day 2026-02-30"),
        ("d:a DURING LAST 2 WEEKS", "WEEKS", "LAST 7 DAYS"),
        ("d:a DURNG -1..0", "DURNG", "Did you mean DURING"),
        ("d:a WITHIN 7 DAYS", "WITHIN", "THEN"),
        ("url LIKE '/a/*'", "'/a/*'", "double quotes"),
        ('url NOT LIKE "a"', "url", "NOT url LIKE"),
        ("all AND EVENT(d:a THEN d:b)", "EVENT(d:a THEN d:b)", "put the rest outside"),
    ],
)
def test_a_mistake_shows_its_place_and_how_to_correct_it(text, place, remedy):
    with pytest.raises(ExpressionError) as raised:
        parse(text)
    problem, line, marks = str(raised.value).splitlines()
    assert remedy in problem
    assert line[marks.index("^") : len(marks)] == place


@pytest.mark.parametrize("value", ["plain", "two words", 'a"b', "a\\b", "a\\ b\\", "(x)", "line\nbreak", "a:b"])
def test_a_printed_term_parses_back(value):
    assert parse(str(Term("my site", value))) == Term("my site", value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a term, found the end"),
        ("d:a AND", "expected a term"),
        ("country:United Kingdom", "double quotes"),
        ("(d:a", "closing bracket"),
        ("d:a)", r"found '\)'"),
        ("tokyo", "dimension:value"),
        ('d:"open', "expected a term"),
        ("(" * 5000 + "d:a" + ")" * 5000, "nested over"),
        (" OR ".join(["d:a"] * 10_001), "over 10,000 terms"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(UserError, match=message):
        parse(text)
