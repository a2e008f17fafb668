import numpy as np
import pytest

import sketchlake
from articling import configure, edited, last_run, run


def on_subject(rng, subject):
    return " ".join(f"s{subject}w{number}" for number in rng.integers(60, size=40))


def lists_of(project):
    """Checked for what every list promises."""
    rows = project.table("related_articles")
    groups = {row["id"]: row["id"] for row in rows} | {
        row["id"]: row["group_id"] for row in project.table("article_groups")
    }
    for row in rows:
        assert len({groups[other] for other in [row["id"], *row["related"]]}) == 1 + len(row["related"])
        assert row["scores"] == sorted(row["scores"], reverse=True)
    return {row["id"]: row["related"] for row in rows}


@pytest.mark.parametrize("part_bytes", [10**9, 30_000])
def test_new_articles_get_lists_and_enter_others_while_few_lists_are_made(project, monkeypatch, part_bytes):
    monkeypatch.setattr("sketchlake.articles.jobs.articles._PART_BYTES", part_bytes)
    rng = np.random.default_rng(0)
    texts = {f"{subject}-{n}": on_subject(rng, subject) for subject in range(100) for n in range(4)}
    configure(project, "related = 5")
    run(project, texts)
    texts |= {f"{subject}-new": on_subject(rng, subject) for subject in range(5)}
    texts |= {f"200-{n}": on_subject(rng, 200) for n in range(3)}  # a subject whose words are all new
    texts |= {"7-!copy": texts["7-0"], "8-!near": texts["8-0"] + " more", "9-0": edited(rng, texts["9-0"], 10)}
    del texts["10-0"]
    run(project, texts)
    assert dict(last_run(project)["counts"])["lists_made"] < 30
    lists = lists_of(project)
    run(project, texts, "--full")
    assert {id_: len(others) for id_, others in lists.items()} == {
        id_: len(others) for id_, others in lists_of(project).items()
    }
    assert all(other.split("-")[0] == id_.split("-")[0] for id_, others in lists.items() for other in others)
    assert "0-new" in lists["0-1"]
    run(project, texts | {f"{subject}-more": on_subject(rng, subject) for subject in range(120)})
    assert dict(last_run(project)["counts"])["lists_made"] > 500


def test_a_daily_run_breaks_ties_as_a_full_run_does(project):
    """The articles of a subject differ only in words that no other article has, so all their scores are equal."""

    def text(subject, number):
        return " ".join(f"s{subject}w{word} own{subject}x{number}x{word}" for word in range(20))

    texts = {f"{subject}-{n}": text(subject, n) for subject in range(20) for n in range(10)}
    configure(project, "related = 3")
    run(project, texts)
    before = lists_of(project)
    run(project, texts | {"0-new": text(0, 10).replace("s0w0 ", "") + " s1w0"})
    assert dict(last_run(project)["counts"])["lists_made"] == 1
    after = lists_of(project)
    assert {id_: after[id_] for id_ in before} == before


def test_a_text_gets_the_articles_of_its_subject(project):
    rng = np.random.default_rng(0)
    configure(project, "related = 3")
    run(project, {f"{subject}-{n}": on_subject(rng, subject) for subject in range(20) for n in range(6)})
    rows = project("related", "--text", f"<p>{on_subject(rng, 7)}</p>", "--json").rows
    assert [(row["rank"], row["id"][:2]) for row in rows] == [(1, "7-"), (2, "7-"), (3, "7-")]
    assert 1 >= rows[0]["score"] >= rows[2]["score"] > 0
    lake = sketchlake.open(project.config)
    assert lake.related(text="unknown words") == lake.related(text="") == []


@pytest.mark.parametrize("part_bytes", [10**9, 10_000])
def test_embeddings_rank_by_their_exact_cosine(project, monkeypatch, part_bytes):
    monkeypatch.setattr("sketchlake.articles.jobs.articles._PART_BYTES", part_bytes)
    monkeypatch.setattr("sketchlake.articles.jobs.by_embedding._BLOCK_GROUPS", 50)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(330, 8))
    rows = [{"id": n, "text": on_subject(rng, n % 9), "vector": list(vector)} for n, vector in enumerate(vectors)]
    configure(project, 'related = 4\nembedding = "vector"')
    for count in (300, 330):
        project.write("articles.parquet", [*rows[:count], {"id": -1, "text": "a", "vector": None}])
        project("articles")
        units = vectors[:count] / np.linalg.norm(vectors[:count], axis=1)[:, None]
        best = np.argsort(-units @ units.T)[:, 1:5]
        assert lists_of(project) == {"-1": []} | {str(n): list(map(str, others)) for n, others in enumerate(best)}
    assert dict(last_run(project)["counts"])["lists_made"] == 30
    assert int(sketchlake.open(project.config).related(text=on_subject(rng, 2))[0].id) % 9 == 2
    project.write("articles.parquet", [*rows, {"id": -1, "text": "a", "vector": [1.0]}])
    assert "with one model" in project("articles", status=2).err
