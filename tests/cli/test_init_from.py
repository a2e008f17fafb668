"""`init --from` writes a config that runs."""

import json
import tomllib

import pytest


def guessed(project, name, content, *options):
    project.config.unlink()
    project("init", "--from", project.write(name, content), *options)
    return tomllib.loads(project.config.read_text())


def test_a_log_as_a_spreadsheet_saves_it(project):
    lines = [
        f"{n};{n % 7};{13 + n % 2}/03/2026;10:0{n % 10};https://s{n % 3}.example/{n};K{n % 2};{n}.5" for n in range(40)
    ]
    header = "Clicks of March\n\nRow;User ID;Date;Time;Page;Segment;Price\n"
    events = guessed(project, "in/a.csv", header + "\n".join(lines))["events"]
    assert events == {
        "path": "in/a.csv",
        "user": "User ID",
        "time": ["Date", "Time"],
        "date_order": "dmy",
        "columns": {"site": "try_parse_url(`Page`, 'HOST')"},
        "dimensions": ["site", {"Segment_name": "Segment"}],
    }
    project("run")
    assert project.users("site:s1.example AND Segment_name:K0", date="2026-03-13") == 6


def test_an_item_is_not_guessed_to_be_the_user(project):
    lines = [f"{n // 10},{n % 23}" for n in range(50)]
    assert guessed(project, "a.csv", "basket_id,item_id\n" + "\n".join(lines))["events"]["user"] == "basket_id"


def test_articles_without_an_id(project):
    rows = [{"title": f"Story {n}", "body": f"Word {n} and more. " * 30} for n in range(3)]
    assert guessed(project, "a.json", json.dumps(rows))["articles"]["text"] == ["title", "body"]


def test_shops_in_another_encoding(project):
    text = "编号,店名,地址,纬度,经度\n1,福源记,上地路5号,40.05,116.3\n2,大安食堂,中山路1号,40.06,116.3\n"
    config = guessed(project, "a.csv", text.encode("gb18030"), "--encoding", "gb18030")
    assert (config["places"]["keep"], config["merchants"]["sources"]["own"]["name"]) == (["店名", "地址"], "店名")


@pytest.mark.parametrize(
    ("content", "message"), [("uid,date\n1,01/02/2026\n", "--date-order"), ("uid,date\n", "no rows to guess from")]
)
def test_nothing_is_written_without_a_sound_guess(project, content, message):
    project.config.unlink()
    assert message in project("init", "--from", project.write("a.csv", content), status=2).err
    assert not project.config.exists()
