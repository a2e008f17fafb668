"""The same rows give the same users and segments in every format, however a tracker spelt them."""

import csv
import io
import json
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest

import sketchlake
from sketchlake.audiences.spelling import EMPTY_VALUES, is_listed, normalised_ids, normalised_values

UUID = "6d92078a-8246-4ba4-ae5b-76104861e7dc"
NOBODY = [
    "undefined",
    "None",
    "[object Object]",
    "n/a",
    "#N/A",
    "00000000-0000-0000-0000-000000000000",
    "null",
    " NULL ",
    "",
]
ROWS = [
    *((user, site) for user in NOBODY for site in ("ios", "android")),
    *((UUID, "ios"), (UUID.upper(), "android")),
    *(("123", "Québec"), (" 123 ", "Que\u0301bec "), ("\uff11\uff12\uff13", "null"), ("124", "Que\u0301bec")),
    *(("Ann", "ios"), ("ann", "ios"), ("guest", "ios")),
]


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl"])
def test_placeholders_padding_case_and_unicode_forms_give_one_result(project, name):
    rows = [{"uid": user, "ts": "2026-03-01", "site": site} for user, site in ROWS]
    project.write(f"logs/{name}", {"a.csv": as_csv(rows), "a.jsonl": "\n".join(map(json.dumps, rows))}.get(name, rows))
    project.configure(more='ignore_users = ["guest"]')
    assert "placeholder" in project("sketch").err
    found = {row.segment: row.users for row in sketchlake.open(project.config).segments()}
    assert found == {"all": 5, "site:ios": 3, "site:android": 1, "site:Québec": 2}
    for exact in ([], ["--exact"]):
        assert project("count", "site:Que\u0301bec", "--json", *exact).rows[0]["users"] == 2
    project("export", "site:ios AND site:android", "--out", project.folder / "out.csv")
    assert (project.folder / "out.csv").read_text().split() == ['"user"', f'"{UUID}"']


def test_the_compiled_pass_misses_nothing_that_python_would_change():
    rng = np.random.default_rng(0)
    pieces = [
        "a",
        "B",
        " ",
        "\t",
        "\u3000",
        "\u00a0",
        "e\u0301",
        "\uff21",
        "用",
        "か\u3099",
        "null",
        UUID.upper(),
        UUID,
        "-",
        "",
    ]
    texts = ["".join(rng.choice(pieces, rng.integers(4))) for _ in range(3000)]
    for kind in (pa.string(), pa.large_string()):
        column = pa.array(["sliced off", *texts, None], kind)[1:]
        ids = [unicodedata.normalize("NFKC", text).strip() for text in texts]
        ids = [text.lower() if re.fullmatch(UUID, text, re.IGNORECASE) else text for text in ids]
        assert normalised_ids(column).to_pylist() == [*ids, None]
        values = [unicodedata.normalize("NFC", text).strip() for text in texts]
        assert normalised_values(column, False).to_pylist() == [
            *("" if each in EMPTY_VALUES else each for each in values),
            None,
        ]
        assert is_listed(column, frozenset({"a", "用"})).tolist() == [
            *(text in ("", "a", "用") for text in texts),
            True,
        ]


def test_values_that_differ_in_case_or_width_are_named_and_can_be_folded(project):
    sites = ["news", "NEWS", "\uff4e\uff45\uff57\uff53", "other"]
    project.write(
        "logs/a.parquet", [{"uid": n, "ts": f"2026-03-0{n + 1}", "site": site} for n, site in enumerate(sites)]
    )
    assert "site:NEWS and site:news" in project("sketch").err
    counted = sketchlake.open(project.config).count("site:news")
    assert counted.users == 1
    assert f"leaves out site:NEWS and site:{sites[2]}" in counted.warnings[0]
    project.configure(more='fold = ["site"]')
    assert "another definition" in project("count", "site:news", status=2).err
    project("sketch")
    for exact in ([], ["--exact"]):
        assert project("count", "site:News", "--json", *exact).rows[0].items() >= {"users": 3, "warnings": []}.items()


def test_an_id_with_an_absurd_share_of_the_events_is_named(project):
    users = [f"u{n % 500}" for n in range(2000)]
    project.write("logs/a.parquet", {"uid": users, "ts": ["2026-03-01"] * 2000, "site": ["a"] * 2000})
    assert "of all events" not in project("sketch").err
    project.write("logs/b.parquet", {"uid": ["-1"] * 500, "ts": ["2026-03-01"] * 500, "site": ["a"] * 500})
    assert "The user '-1' has about 20% of all events" in project("sketch").err


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_an_array_gives_the_event_each_of_its_values_and_keeps_a_user_without_any(project, name):
    tags = {"u1": ["a", "b", "a"], "u2": [], "u3": None, "u4": ["b", None, " c"], "u5": ["a"]}
    rows = [{"uid": user, "ts": f"2026-03-0{1 + (user == 'u5')}", "tags": own} for user, own in tags.items()]
    project.write(f"logs/{name}", rows if name == "a.parquet" else "\n".join(map(json.dumps, rows)))
    project.configure(dimensions='["tags"]', more="[cluster]\nclusters = 1")
    project("run")
    found = {row.segment: (row.users, row.events) for row in sketchlake.open(project.config).segments()}
    assert found == {"all": (5, 5), "tags:a": (2, 2), "tags:b": (2, 2), "tags:c": (1, 1)}
    exact = project("count", "tags:a AND tags:b", "NOT tags:b", "--exact", "--json").rows
    assert [row["users"] for row in exact] == [1, 3]
    assert [row["user"] for row in project.table("user_clusters")] == ["u1", "u4", "u5"]
