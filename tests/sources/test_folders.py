"""Folders that hold more than data: tables, streams, links and dates."""

import json

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from sketchlake import UserError
from sketchlake.config import SourceConfig
from sketchlake.sources.files import list_files
from sketchlake.sources.opening import open_source
from sketchlake.sources.source import Request


def listed(project, path):
    return [file.location.removeprefix(f"{project.folder}/") for file in list_files(f"{project.folder}/{path}")]


@pytest.mark.parametrize(
    ("sign", "file", "kind"),
    [
        ("t/_delta_log/0.json", "t/day=1/hour=2/a.parquet", "Delta"),
        ("t/.hoodie/hoodie.properties", "t/2026/03/a.parquet", "Hudi"),
        ("t/metadata/00001-x.metadata.json", "t/data/day=1/a.parquet", "Iceberg"),
        ("t/delete_delta_0000002_0000002_0000/bucket_0", "t/a.orc", "Hive"),
    ],
)
def test_a_table_is_refused_by_name_from_above_and_from_inside(project, sign, file, kind):
    project.write(f"lake/{sign}", "{}")
    project.write(f"lake/{file}", "x")
    folder = f"lake/{file}".rpartition("/")[0]
    for path in ("lake", "lake/t/**/*.parquet", folder, f"{folder}/*"):
        with pytest.raises(UserError, match=kind):
            listed(project, path)


def test_a_folder_named_metadata_makes_no_table(project):
    project.write("logs/metadata/notes.md", "x")
    project.write("logs/data/a.csv", "x")
    assert listed(project, "logs") == listed(project, "logs/data") == ["logs/data/a.csv"]


def test_only_the_committed_files_of_a_stream_are_read(project):
    for name in "abcd":
        project.write(f"logs/day=1/{name} 1.json", "{}")
    for batch, names in (("8", "a"), ("9.compact", "ab"), ("10", "c"), (".11.tmp", "d")):
        entries = [json.dumps({"path": f"s3a://old/logs/day=1/{name}%201.json", "action": "add"}) for name in names]
        project.write(f"logs/_spark_metadata/{batch}", "\n".join(["v1", *entries]))
    assert listed(project, "logs") == listed(project, "logs/day=1") == [f"logs/day=1/{name} 1.json" for name in "abc"]


def test_links_give_each_file_once(project):
    project.write("logs/march/a.csv", "x")
    project.write("elsewhere/b.csv", "x")
    links = {"march/loop": "..", "up": "..", "latest": "march", "a.csv": "march/a.csv", "more": "../elsewhere"}
    for name, target in (links | {"gone": "nowhere", "self": "self"}).items():
        (project.folder / "logs" / name).symlink_to(target)
    assert listed(project, "logs") == listed(project, "logs/**/*.csv") == ["logs/march/a.csv", "logs/more/b.csv"]


def test_a_delta_folder_with_a_percent_sign_opens(tmp_path):
    write_deltalake(tmp_path / "plain", pa.table({"id": [1], "day": ["a b"]}), partition_by="day")
    folder = (tmp_path / "plain").rename(tmp_path / "a%41 b")
    [batch] = open_source("events", SourceConfig(path=str(folder)), Request(["id", "day"])).local_batches()
    assert pa.table(batch.columns).to_pylist() == [{"id": 1, "day": "a b"}]
