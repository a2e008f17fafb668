import numpy as np
import pytest

from articling import SIMPLIFIED, configure, edited, run, words
from oracles import shingle_set


def planted(rng, count):
    """Stories of 40 to 400 words, each within a page that has up to three more, with up to 2% of its words changed."""
    texts = {}
    for number in range(count):
        length = int(rng.integers(40, 400))
        story = words(rng, length) if number % 4 else " ".join(rng.choice(SIMPLIFIED, length))
        others = [words(rng, 250) for _ in range(rng.integers(1, 4))]
        others.insert(rng.integers(len(others) + 1), edited(rng, story, rng.integers(1 + length // 45)))
        texts |= {f"{number}": story, f"{number}-page": " ".join(others)}
    return texts


def stored(project):
    return {(row["id"], row["within_id"]): row["containment"] for row in project.table("article_excerpts")}


@pytest.mark.parametrize("part_bytes", [10**9, 400_000])
def test_planted_excerpts_are_found_with_their_exact_share(project, monkeypatch, part_bytes):
    monkeypatch.setattr("sketchlake.articles.jobs.articles._PART_BYTES", part_bytes)
    texts = planted(np.random.default_rng(0), 600)
    sets = {id_: shingle_set(text, 5) for id_, text in texts.items()}
    shares = {(id_, f"{id_}-page"): len(sets[id_] & sets[f"{id_}-page"]) / len(sets[id_]) for id_ in list(texts)[::2]}
    expected = {pair: share for pair, share in shares.items() if share >= 0.9}
    configure(project)
    assert run(project, texts).rows[0]["pairs"] == 0
    assert stored(project).items() <= expected.items()
    assert len(stored(project)) >= 0.99 * len(expected) > 500


def test_copies_on_both_sides_are_named_and_an_added_file_keeps_the_others(project):
    rng = np.random.default_rng(1)
    story, other = words(rng, 200), words(rng, 200)
    page = f"{words(rng, 300)} {story}"
    first = {"a": story, "b": story, "near": edited(rng, story, 1), "page": page, "page2": page, "other": other}
    first |= {f"{n}": words(rng, 100) for n in range(50)}
    configure(project, path="articles")
    for name, texts in [("a", first), ("b", {"digest": f"{other} {words(rng, 500)}"})]:
        project.write(f"articles/{name}.parquet", {"id": list(texts), "text": list(texts.values())})
        project("articles")
    within_pages = {(id_, host) for id_ in ("a", "b", "near") for host in ("page", "page2")}
    assert set(stored(project)) == within_pages | {("other", "digest")}
    configure(project, "related = 0\nmin_containment = 1", "articles")
    assert project("articles", "--json").rows[0]["excerpts"] == 5
    configure(project, "related = 0\nexcerpts = false", "articles")
    assert project("articles", "--json").rows[0]["excerpts"] == 0
