"""Corpora, and runs of `articles` on them."""

import numpy as np

from oracles import union_find

# The first level of GB 2312, without the few characters that are folded into others.
SIMPLIFIED = [
    character
    for row in range(0xB0, 0xBB)
    for cell in range(0xA1, 0xFF)
    if (character := bytes([row, cell]).decode("gb2312")) not in "覆"
]


def words(rng, count):
    return " ".join(f"w{number}" for number in rng.integers(50_000, size=count))


def edited(rng, text, changes):
    tokens = text.split()
    for place in rng.integers(len(tokens), size=changes):
        tokens[place] = words(rng, 1)
    return " ".join(tokens)


def configure(project, more="related = 0", path="articles.parquet", content='id = "id"\ntext = "text"'):
    project.config.write_text(f'warehouse = "warehouse"\n[articles]\npath = "{path}"\n{content}\n{more}')


def corpus(seed, families=60, boilerplate=0):
    """Texts by id, in families of copies with a few words changed, in three scripts."""
    rng, texts = np.random.default_rng(seed), {}
    scripts = [(" ", [f"w{n}" for n in range(3000)]), ("", SIMPLIFIED), ("", list("あいうえおカキクケコ日本語"))]
    for family in range(families):
        space, words = scripts[family % 3]
        original = rng.choice(words, rng.integers(3, 150))
        for copy in range(rng.integers(1, 6)):
            text = np.where(
                rng.random(len(original)) < rng.choice([0, 0.01, 0.04]), rng.choice(words, len(original)), original
            )
            texts[f"{seed}-{family}-{copy}"] = " ".join(f"b{n}" for n in range(boilerplate)) + " " + space.join(text)
    return texts


def run(project, texts, *arguments):
    project.write("articles.parquet", {"id": list(texts), "text": list(texts.values())})
    return project("articles", "--json", *arguments)


def pairs_of(project):
    rows = project.table("article_pairs")
    pairs = {(row["id_a"], row["id_b"]): row["jaccard"] for row in rows}
    assert len(pairs) == len(rows)
    assert {row["id"]: row["group_id"] for row in project.table("article_groups")} == union_find(pairs)
    return pairs


def last_run(project):
    return max(project.table("runs"), key=lambda row: row["finished_at"])
