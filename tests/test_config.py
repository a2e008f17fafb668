import subprocess
import sys

import pytest

import sketchlake
from sketchlake.config_file import load_config

ROW = {"uid": "u", "ts": "2026-03-01", "site": "a", "amount": 1, "geo": {"country": "JP"}, "tags": ["x"]}


def test_all_mistakes_come_together_with_the_nearest_name(project):
    project.write("logs/a.parquet", [ROW])
    project.config.write_text("""
        warehouse = "w"
        timezone = "Asia/Tokio"
        [events]
        path = "logs"
        usr = "uid"
        time = "tss"
        max_rejected = 5
        dimensions = ["sight", "geo.contry", "geo"]
        [events.segments]
        big = "amont > 0"
        broken = "amount > ("
        [sketh]
    """)
    report = project("check", status=2).err
    for expected in [
        "10 mistakes",
        "'Asia/Tokyo'",
        "events.usr: unknown key. Did you mean 'user'?",
        "sketh: unknown key. Did you mean 'sketch'?",
        "events.max_rejected: should be less than or equal to 1, not 5",
        "no column 'tss'. Did you mean 'ts'?",
        "no column 'sight'. Did you mean 'site'?",
        "Did you mean 'geo.country'?",
        "column 'geo' is a struct",
        "no column 'amont'. Did you mean 'amount'?",
        "rule broken",
    ]:
        assert expected in report
    assert "Traceback" not in report


def test_a_job_reports_mistakes_without_java(project):
    project.write("logs/a.parquet", [ROW])
    project.configure(user='"user_id"')
    command = [sys.executable, "-m", "sketchlake", "sketch", "-c", project.config]
    run = {"capture_output": True, "text": True, "env": {"PATH": ""}}
    wrong_column = subprocess.run(command, **run)
    assert (wrong_column.returncode, "no column 'user_id'" in wrong_column.stderr) == (2, True)
    project.configure()
    assert subprocess.run(command, **run).returncode == 0
    no_java = subprocess.run([*command, "--engine", "spark"], **run)
    assert (no_java.returncode, "Java" in no_java.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "warehouse: this key is required"),
        ("warehouse = ", "not valid TOML"),
        ('warehouse = "w"\nevents = "logs"', r"Write it as \[events\]"),
        ('warehouse = "w"\n[events]\npath = "l"\nuser = "u"\ntimezone = "UTC"', "Move it to the top"),
        ('warehouse = "w"\n[events]\npath = "l"\nuser = "u"\ndimensions = ["segment"]', "Rename it"),
        ('warehouse = "w"\n[events]\npath = "l"\nuser = "u"\nencoding = "utf9"', "not an encoding"),
    ],
)
def test_single_mistakes(project, text, message):
    project.config.write_text(text)
    with pytest.raises(sketchlake.UserError, match=message):
        sketchlake.open(project.config)


def test_paths_are_relative_to_the_config_and_dimensions_can_be_renamed(project):
    project.configure(path="file:///data/my%20logs", dimensions='["site", { country = "geo.country" }]')
    project.config.write_bytes(b"\xef\xbb\xbf" + project.config.read_bytes().replace(b"\n", b"\r\n"))
    config = load_config(project.config)
    assert (config.warehouse, config.events.path) == (str(project.folder / "warehouse"), "/data/my logs")
    assert config.events.dimensions == {"site": "site", "country": "geo.country"}


def test_a_config_can_be_a_dict(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    keys = {"warehouse": project.folder / "w", "events": {"path": "logs", "user": ("a", "b"), "time": None, "usr": 1}}
    with pytest.raises(sketchlake.UserError, match="usr: unknown key"):
        load_config(keys, lambda config: None)
    del keys["events"]["usr"]
    config = load_config(keys)
    assert (config.events.path, config.events.user) == (str(project.folder / "logs"), ["a", "b"])


def test_init_writes_a_valid_config_and_overwrites_nothing(project):
    assert "exists" in project("init", status=2).err
    project.config.unlink()
    assert "sketchlake init" in project("check", status=2).err
    project("init")
    project.write("logs/a.csv", "uid,ts,site,region,device\n")
    assert project("check", "--json").rows[0]["valid"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["count", "all"], "Run `sketchlake sketch`"),
        (["count", "all", "--date", "1/3/2026"], "YYYY-MM-DD"),
        (["count", "all", "--date", "2026-03-01", "--to", "2026-03-02"], "not both"),
        (["sketch", "--from", "2026-03-02", "--to", "2026-03-01"], "Swap"),
        (["sketch", "--allow-shrink"], "needs --date"),
        (["sketch", "--allow-shrink", "--from", "2026-03-01"], "needs --date"),
        (["sketch"], "No files at"),
    ],
)
def test_commands_refuse_before_spark(project, arguments, message):
    assert message in project(*arguments, status=2).err


def test_a_warehouse_that_delta_could_not_find_again_is_refused(tmp_path):
    with pytest.raises(sketchlake.UserError, match="%41"):
        load_config({"warehouse": str(tmp_path / "a%41")})
