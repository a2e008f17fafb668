"""The commands as the README shows them."""

import pytest

import sketchlake
from servers import submit
from sketchlake.cli import main


def test_plain_spark_submit_is_quiet_and_gives_the_exit_status(project):
    project.write("logs/a.csv", "uid,ts,site\nu,2026-03-01,a\n")
    done = submit("jobs/sketch_segments.py", "-c", project.config)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " INFO " not in done.stderr
    assert project.users("site:a") == 1
    assert (
        submit("jobs/export_segment.py", "sit:a", "--out", project.folder / "x.csv", "-c", project.config).returncode
        == 2
    )


def test_demo(tmp_path, capsys):
    for folder, status in ((tmp_path / "demo", 0), (tmp_path, 2)):
        with pytest.raises(SystemExit, match=str(status)):
            main(["demo", str(folder)])
    buyers = sketchlake.open(tmp_path / "demo/sketchlake.toml").count("site:shop.example AND NOT segment:buyers")
    assert f"{buyers.users:,}" in capsys.readouterr().out
    assert buyers.users > 0


def test_a_slip_in_a_name_is_told_from_an_empty_answer(demo):
    assert "Did you mean site:recipes.example" in demo("overlaps", "site:recipe.example").err
    assert "Did you mean 'site'" in demo("overlaps", "sit:recipes.example").err
    assert "No article has the id" in demo("duplicates", "wether-2").err
    assert "is in no group" in demo("duplicates", "weather-2").err
