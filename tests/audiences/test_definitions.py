"""Stored days are refused when their meaning changes, and only then. Each refusal offers a command that works."""

import pytest

import sketchlake
from refusals import follow_advice
from sketchlake.audiences import definitions
from sketchlake.config import Config

HEADER = "uid,ts,seen,site,user_region,bot\n"
LOG = HEADER + "".join(f"u{n},2026-03-01,2026-03-02,a,north,{int(n < 3)}\n" for n in range(10))


def meaning(rule, **events):
    keys = {"path": "x", "user": "uid", "segments": {"r": rule}} | events
    return definitions.configured(Config.model_validate({"warehouse": "w", "events": keys}))["segment:r"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (meaning("amount > 0"), meaning("( `AMOUNT`>0 ) -- paid")),
        (meaning("a != 1 and LOWER(b) in ('x')"), meaning('(a <> 1) AND lower(b) IN ("x")')),
        (meaning("user_region = 'x'"), meaning("user_region = 'x'", columns={"region": "upper(a)"})),
        (meaning("lower(url) = 'x'"), meaning("site = 'x'", columns={"site": "lower(url)"})),
    ],
)
def test_another_spelling_or_an_unused_column_changes_no_meaning(one, other):
    assert definitions.are_same(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (meaning("a = 'x'"), meaning("a = 'X'")),
        (meaning("a = '1'"), meaning("a = 1")),
        (meaning("(a OR b) AND c"), meaning("a OR b AND c")),
        (meaning("a LIKE 'x'"), meaning("a NOT LIKE 'x'")),
        (meaning("get_json_object(a, '$.Key') = 'x'"), meaning("get_json_object(a, '$.key') = 'x'")),
        (meaning("date_format(a, 'MM') = '1'"), meaning("date_format(a, 'mm') = '1'")),
        (meaning("cast(a AS int) = 1"), meaning("try_cast(a AS int) = 1")),
        (meaning("a"), meaning("a", where="b")),
        (meaning("a"), meaning("a", ignore_users=["guest"])),
        (
            meaning("a", where="c", columns={"b": "x = 0", "c": "b"}),
            meaning("a", where="c", columns={"b": "x > 0", "c": "b"}),
        ),
    ],
)
def test_all_that_decides_a_value_changes_its_meaning(one, other):
    assert not definitions.are_same(one, other)


@pytest.mark.parametrize(
    ("before", "after", "users"),
    [
        ("", 'where = "bot = 0"', 7),
        ('where = "ok"\ncolumns = { ok = "bot = 0" }', 'where = "ok"\ncolumns = { ok = "bot = 1" }', 3),
        ('where = "bot = 0"', "", 10),
        ("", 'ignore_users = ["u0"]', 9),
    ],
)
def test_a_changed_filter_refuses_all_until_the_offered_command_has_run(project, before, after, users):
    project.write("logs/a.csv", LOG)
    project.configure(more=before)
    project("sketch")
    project.configure(more=after)
    for question in (["count", "site:a"], ["segments"], ["profile"], ["overlap"], ["count", "all"]):
        refusal = project(*question, status=2).err
        assert "had another definition" in refusal
    follow_advice(project, refusal)
    assert project.users("all") == project("count", "all", "--exact", "--json").rows[0]["users"] == users


def test_a_changed_filter_does_not_replace_a_day_that_the_log_has_partly_lost(project):
    project.write("logs/a.csv", LOG)
    project("sketch")
    project.write("logs/a.csv", LOG.replace("u9,2026-03-01,2026-03-02,a,north,0\n", ""))
    project.configure(more='where = "bot = 0"')
    assert "no longer has all of their users" in project("sketch", "--date", "2026-03-01", status=2).err
    project.configure()
    assert project.users("all") == 10


@pytest.mark.parametrize(
    ("times", "before", "after", "day"),
    [
        ("2026-03-01", {}, {"time": 'time = "seen"'}, "2026-03-02"),
        ("01/03/2026", {"more": 'date_order = "dmy"'}, {"more": 'date_order = "mdy"'}, "2026-01-03"),
        ("01.03.2026", {}, {"more": 'date_order = "mdy"'}, "2026-01-03"),
        (
            "2026-03-01",
            {"time": 'time = "at"', "more": 'columns = { at = "ts" }'},
            {"time": 'time = "at"', "more": 'columns = { at = "seen" }'},
            "2026-03-02",
        ),
    ],
)
def test_another_time_is_refused_until_the_table_is_rebuilt(project, times, before, after, day):
    project.write("logs/a.csv", LOG.replace("2026-03-01", times))
    project.configure(**before)
    project("sketch")
    project.configure(**after)
    for command in (["check"], ["count", "all"], ["sketch"]):
        refusal = project(*command, status=2).err
        assert "cannot be mixed" in refusal
    follow_advice(project, refusal)
    assert [(str(row["day"]), row["events"]) for row in project.table("segment_sketches")] == [(day, 10)] * 2
    assert project.users("all") == 10


def test_a_count_names_the_true_cause_of_an_empty_or_partial_answer(project):
    project.write("logs/a.csv", LOG)
    project("sketch")
    for exact in ([], ["--exact"]):
        (warning,) = project("count", "site:a*", "--json", *exact).rows[0]["warnings"]
        assert "not a wildcard" in warning
        assert "Did you mean" not in warning
    (warning,) = project("count", "all", "--from", "2026-03-01", "--to", "2026-03-30", "--json").rows[0]["warnings"]
    assert warning.startswith("29 day(s) of the range have no sketches")
    assert sketchlake.open(project.config).count("all").warnings == []
