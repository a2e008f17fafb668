"""Every form of the language, from the sketches and from the log, against DuckDB."""

import csv

import numpy as np
import pytest

from asking import day, sketched
from sketchlake.audiences.expression import as_text
from sketchlake.audiences.parsing import parse


def test_random_expressions_are_exact_on_a_small_site(project):
    lake, oracle = sketched(project)
    filled = 0
    for _ in range(300):
        expression = oracle.expression(3)
        first, last = oracle.pick([(0, 8), (2, 6), (5, 8)])
        count = lake.count(expression.text, from_day=day(first), to_day=None if last == 8 else day(last))
        users = len(oracle.members(expression, first, last))
        assert (count.users, count.low, count.high, count.exact) == (users, users, users, True), expression.text
        assert parse(as_text(parse(expression.text))) == parse(expression.text)
        filled += users > 0
    assert filled > 200


def test_intervals_cover_the_truth_on_a_sampled_site(project):
    sizes = "[sketch]\nday_sample = 4096\nsegment_sample = 256"
    lake, oracle = sketched(project, 2, users=30_000, events=50_000, days=4, more=sizes)
    covered = []
    for _ in range(120):
        expression = oracle.expression(2)
        count = lake.count(expression.text)
        users = len(oracle.members(expression, 0, 3))
        assert not count.exact or count.users == users, expression.text
        covered += [count.low <= users <= count.high] * (not count.exact)
    assert len(covered) > 80
    assert np.mean(covered) >= 0.95


@pytest.mark.parametrize(("first", "last"), [(0, None), (3, 6)])
def test_random_expressions_from_the_log(project, first, last):
    _, oracle = sketched(project, 3)
    days = ["--from", day(first), *(["--to", day(last)] if last else [])]
    expressions = [oracle.expression(3) for _ in range(60)]
    rows = project("count", "--exact", "--json", *days, *(each.text for each in expressions)).rows
    assert [row["users"] for row in rows] == [len(oracle.members(each, first, last or 8)) for each in expressions]
    for expression in expressions[:8]:  # each by itself reads only the days and terms that it needs
        project("export", expression.text, "--out", project.folder / "out.csv", *days)
        exported = [row["user"] for row in csv.DictReader((project.folder / "out.csv").read_text().splitlines())]
        assert exported == sorted(oracle.members(expression, first, last or 8)), expression.text


@pytest.mark.parametrize("more", ["", "[sketch]\nday_sample = 4096\nsegment_sample = 256"], ids=["exact", "sampled"])
def test_a_long_range_that_is_kept_as_one_sketch_counts_the_same(project, monkeypatch, more):
    lake, oracle = sketched(project, 5, users=20_000, events=20_000, days=3, more=more)
    monkeypatch.setattr("sketchlake.audiences.leaves._MANY_DAYS", 2)
    for _ in range(40):
        expression = oracle.expression(2)
        count = lake.count(expression.text)
        margin = count.high - count.low
        assert abs(count.users - len(oracle.members(expression, 0, 2))) <= margin, expression.text
        assert count.exact or more
