"""The reference pages against the code."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from typing import get_args

import pytest
import typer

from servers import environment
from sketchlake.cli import app, main
from sketchlake.config import Config, LookupConfig, MerchantSourceConfig, Section
from sketchlake.config_file import load_config
from sketchlake.contracts import CONTRACTS

ROOT = Path(__file__).parent.parent


def section(contract):
    from pyspark.sql.pandas.types import from_arrow_type

    layout = f" Partitioned by `{'`, `'.join(contract.partition_by)}`." if contract.partition_by else ""
    rows = [
        f"| `{name}` | `{from_arrow_type(kind).simpleString()}` | {text} |\n" for name, kind, text in contract.columns
    ]
    head = "| column | type | meaning |\n| --- | --- | --- |\n"
    return f"# {contract.name}\n\n{contract.grain}{layout}\n\n{head}{''.join(rows)}"


@pytest.mark.parametrize("contract", CONTRACTS, ids=lambda contract: contract.name)
def test_each_table_has_a_page_that_follows_its_contract(contract):
    assert (ROOT / f"docs/reference/tables/{contract.name}.md").read_text().startswith(section(contract))


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ], (page, anchor)


def test_the_readmes_questions_have_answers(demo):
    commands = re.search(r"^cd demo\n(.+?)```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)[1]
    for command in commands.splitlines():
        answer = subprocess.run(
            [*shlex.split(command), "--json"], cwd=demo.folder, env=environment(), capture_output=True, check=True
        )
        assert json.loads(answer.stdout.splitlines()[0]), command


def test_each_config_key_is_documented():
    page = (ROOT / "docs/reference/config.md").read_text()
    assert [
        key for key in MerchantSourceConfig.model_fields | LookupConfig.model_fields if f"`{key}`" not in page
    ] == []
    for name, field in Config.model_fields.items():
        model = next(iter(get_args(field.annotation)), field.annotation)
        keys = [f"[{name}]", *model.model_fields] if issubclass(model, Section) else [name]
        assert [key for key in keys if f"`{key}`" not in page] == []


def test_the_page_of_commands_lists_each_command_and_its_script():
    page = (ROOT / "docs/reference/commands.md").read_text()
    listed = re.findall(r"^\| `([a-z][a-z-]*)` \|", page, re.MULTILINE)
    assert listed == list(typer.main.get_command(app).commands)
    scripts = dict(re.findall(r"^\| `([a-z-]+)` \|.*`(jobs/\w+\.py)` \|$", page, re.MULTILINE))
    assert {ROOT / script for script in scripts.values()} == set((ROOT / "jobs").glob("*.py"))
    for command, script in scripts.items():
        assert f'job("{command}")' in (ROOT / script).read_text()


def test_the_example_config_is_valid():
    assert load_config(ROOT / "conf/sketchlake.toml").events.dimensions["region"] == "geo.region"


def test_the_changelog_starts_with_the_version_that_the_command_prints(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    newest = re.search(r"^## (\d\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert capsys.readouterr().out == f"sketchlake {newest}\n"
