import io

import numpy as np
import pytest
from fastapi.testclient import TestClient

import sketchlake
from articling import configure, corpus, pairs_of, run, words
from oracles import shingle_set
from sketchlake.web.server import make_app


@pytest.mark.parametrize("keys", ["", "shingle = 1\nthreshold = 0.6\nmax_share = 0.2\nmethod = 'lsh'"])
def test_a_stored_text_finds_the_pairs_that_the_job_found(project, keys):
    configure(project, f"related = 0\n{keys}")
    texts = corpus(1, boilerplate=200)
    run(project, texts)
    lake = sketchlake.open(project.config)
    found = {
        (id_, match.id): match.jaccard
        for id_, text in texts.items()
        for match in lake.duplicates(text=text)
        if match.relation == "duplicate" and id_ < match.id
    }
    assert found == pairs_of(project) != {}


def test_excerpts_both_ways_with_the_passages_that_match(project, monkeypatch):
    rng = np.random.default_rng(0)
    first, second = f"Élan, {words(rng, 100)}", f"{words(rng, 100)} 東京の天気。"
    story = f"{first} {second}"
    texts = {"story": story, "page": f"{story} {words(rng, 600)}", "part": first, "other": words(rng, 300)}
    configure(project)
    run(project, texts)
    asked = f"<h1>NEWS</h1><p>{first.upper()} <i>changed</i> {second}</p>"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(asked.encode())))
    rows = project("duplicates", "--text", "-", "--json").rows
    assert [(row["id"], row["relation"]) for row in rows] == [
        ("story", "duplicate"),
        ("part", "holds"),
        ("page", "within"),
    ]
    own = shingle_set(f"NEWS {first} changed {second}", 5)
    for row in rows:
        other = shingle_set(texts[row["id"]], 5)
        assert row["jaccard"] == len(own & other) / len(own | other)
        assert row["containment"] == len(own & other) / min(len(own), len(other))
    assert rows[0]["passages"] == [first.upper(), second.removesuffix("。")]
    assert "ÉLAN" in project("duplicates", "--text", asked).out
    lake = sketchlake.open(project.config)
    assert lake.duplicates(text="") == lake.duplicates(text="short and new") == []
    run(project, texts | {"new": "Short, and new!"})
    assert [match.passages for match in lake.duplicates(text="short and new")] == [["short and new"]]


def test_the_api_answers_as_python_does(project):
    configure(project, "related = 2")
    run(project, {"a": "one two three", "b": "two three four", "c": "three four five"})
    client = TestClient(make_app(sketchlake.open(project.config).config), "http://localhost")
    assert client.post("/api/duplicates", json={"text": "One two three"}).json()[0]["passages"] == ["One two three"]
    assert len(client.post("/api/related", json={"text": "two four"}).json()) == 2


def test_mistakes(project):
    configure(project)
    assert "Run `sketchlake articles" in project("duplicates", "--text", "a", status=2).err
    run(project, {"a": "a"})
    assert "either" in project("duplicates", "a", "--text", "a", status=2).err
    assert "either" in project("related", status=2).err
    assert "Set `related` above 0" in project("related", "--text", "a", status=2).err
    configure(project, "threshold = 0.5")
    assert "with this `threshold`" in project("duplicates", "--text", "a", status=2).err
