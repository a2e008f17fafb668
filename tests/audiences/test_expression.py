import pytest

from sketchlake import UserError
from sketchlake.audiences.expression import ALL, And, Not, Or, Term
from sketchlake.audiences.parsing import parse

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
    ],
)
def test_parses(text, expected):
    assert parse(text) == expected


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
