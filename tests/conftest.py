import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import sketchlake
from sketchlake.cli import main
from sketchlake.demo import write_demo

# Jobs run embedded wherever they can, so that few tests start a JVM. `make compat` sets it to spark.
os.environ.setdefault("SKETCHLAKE_ENGINE", "embedded")

CONFIG = """
warehouse = "warehouse"
{top}
[events]
path = "{path}"
user = {user}
{time}
dimensions = {dimensions}
{more}
"""


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Project:
    """A folder with a config, driven through the command line."""

    def __init__(self, folder: Path, capsys):
        self.folder, self.config, self._capsys = folder, folder / "sketchlake.toml", capsys
        folder.mkdir(exist_ok=True)
        self.configure()

    def configure(self, top="", path="logs", user='"uid"', time='time = "ts"', dimensions='["site"]', more=""):
        text = CONFIG.format(top=top, path=path, user=user, time=time, dimensions=dimensions, more=more)
        self.config.write_text(text)

    def write(self, name, content, **options):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            table = pa.Table.from_pylist(content) if isinstance(content, list) else pa.table(content)
            pq.write_table(table, path, **options)
        return path

    def __call__(self, *arguments, status=0):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([*map(str, arguments), "-c", str(self.config)])
        outcome = Outcome(exit_.value.code, *self._capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    def users(self, expression, **days):
        return sketchlake.open(self.config).count(expression, **days).users

    def delta(self, name):
        return DeltaTable(self.folder / "warehouse" / name)

    def table(self, name):
        delta = self.delta(name)
        rows = pa.table(delta.scan().read_all()).to_pylist()
        return sorted(rows, key=lambda row: [str(value) for value in list(row.values())[:5]])


@pytest.fixture
def new_project(tmp_path, capsys):
    return lambda name: Project(tmp_path / name, capsys)


@pytest.fixture
def project(new_project):
    return new_project("project")


@pytest.fixture(scope="session")
def spark():
    """The one session. Jobs that need Spark use it too."""
    from sketchlake.engine.progress import Steps
    from sketchlake.engine.seam import EngineRequest, Workload
    from sketchlake.engine.session import open_engine

    with open_engine(EngineRequest("spark"), "UTC", Steps(), Workload(0, reads_delta=True)) as engine:
        yield engine.sql


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    """The demo's input, after every job has run on it."""
    folder = tmp_path_factory.mktemp("demo")
    config = write_demo(folder)
    for arguments in (
        ["run"],
        ["nearby-join", "--stops", folder / "places.parquet", "--radius", 20],
        ["save", "s", "all"],
    ):
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, arguments), "-c", str(config)])
    with pytest.raises(SystemExit, match="2"):  # so that `failed_runs` has a row too
        main(["export", "nothing:1", "--out", str(folder / "none.csv"), "-c", str(config)])
    sketchlake.open(config).save("listed", ids=["u000001", "u000002", "u000003"])
    (folder / "erased.txt").write_text("nobody")
    sketchlake.open(config).run("erase", ids=folder / "erased.txt")
    sketchlake.open(config).bind("guide:1", "delivery:1")
    return folder


@pytest.fixture
def demo(demo_folder, project):
    """A copy of it."""
    shutil.copytree(demo_folder, project.folder, dirs_exist_ok=True)
    return project
