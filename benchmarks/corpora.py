"""Generated articles. The same arguments always give the same rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

VOCABULARY, TOPICS, FILE_ARTICLES = 100_000, 500, 20_000


def vocabulary() -> pa.Array:
    """Common words are short, as in English."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    lengths = (2 + np.log(np.arange(1, VOCABULARY + 1)) * 0.45 + rng.random(VOCABULARY)).astype(int)
    return pa.array("".join(rng.choice(letters, length)) for length in lengths)


def write_part(
    folder: Path,
    part: int,
    words: pa.Array,
    boilerplate: int = 0,
    separator: str = " ",
    articles: int = FILE_ARTICLES,
    longer: int = 1,
) -> None:
    """Articles of 150 to 350 Zipf-distributed words, a fifth of them from the article's topic.

    The last tenth of a file repeats its first tenth, with up to 4% of the words changed: `7-3x` is a copy of `7-3`.
    """
    rng, copies = np.random.default_rng(part), articles // 10
    lengths = longer * rng.integers(150, 351, articles - copies)
    topics = rng.integers(TOPICS, size=len(lengths))
    common = (VOCABULARY ** rng.random(lengths.sum())).astype(int) - 1
    topical = 2000 + np.repeat(topics, lengths) * 190 + (400 ** rng.random(lengths.sum())).astype(int)
    ranks = np.where(rng.random(lengths.sum()) < 0.2, topical, common)
    copied = ranks[: lengths[:copies].sum()]
    is_changed = rng.random(len(copied)) < np.repeat(0.04 * rng.random(copies), lengths[:copies])
    ranks = np.concatenate([ranks, np.where(is_changed, rng.integers(VOCABULARY, size=len(copied)), copied)])
    offsets = np.cumsum([0, *lengths, *lengths[:copies]]).astype(np.int32)
    texts = pc.binary_join(pa.ListArray.from_arrays(offsets, words.take(ranks)), separator)
    if boilerplate:
        texts = pc.binary_join_element_wise(texts, " ".join(words[5000 : 5000 + boilerplate].to_pylist()), " ")
    ids = [f"{part}-{n}" for n in range(len(lengths))] + [f"{part}-{n}x" for n in range(copies)]
    table = pa.table({"id": ids, "text": texts, "label": np.concatenate([topics, topics[:copies]])})
    pq.write_table(table, folder / f"part-{part:03}.parquet", use_dictionary=False)


def write_articles(folder: Path, articles: int, boilerplate: int = 0) -> Path:
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        words = vocabulary()
        for part in range(max(1, articles // FILE_ARTICLES)):
            write_part(folder, part, words, boilerplate)
        (folder / "_SUCCESS").touch()
    return folder


def write_scattered(source: Path, folder: Path) -> Path:
    """The same articles in random order within each file, and with each copy far from the file of its original."""
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(exist_ok=True)
        parts = sorted(source.glob("part-*.parquet"))
        originals = FILE_ARTICLES - FILE_ARTICLES // 10
        for number, part in enumerate(parts):
            far = parts[(number + len(parts) // 2) % len(parts)]
            table = pa.concat_tables([pq.read_table(part)[:originals], pq.read_table(far)[originals:]])
            order = np.random.default_rng(number).permutation(len(table))
            pq.write_table(table.take(order), folder / part.name, use_dictionary=False)
        (folder / "_SUCCESS").touch()
    return folder


def write_excerpts(folder: Path) -> dict[tuple[str, str], tuple[str, str]]:
    """Adds 40 to 110 words of one article in twenty, with up to two changed. Returns both texts by their ids."""
    rng, planted = np.random.default_rng(0), {}
    for part in sorted(folder.glob("part-*.parquet")):
        for host in pq.read_table(part).slice(FILE_ARTICLES // 2, FILE_ARTICLES // 20).to_pylist():
            words, length = host["text"].split(), rng.integers(40, 111)
            words = words[(start := rng.integers(len(words) - length)) : start + length]
            for place in rng.integers(length, size=rng.integers(3)):
                words[place] = "changed"
            planted[f"{host['id']}e", host["id"]] = " ".join(words), host["text"]
    excerpts = {"id": [id_ for id_, _ in planted], "text": [text for text, _ in planted.values()]}
    pq.write_table(pa.table(excerpts), folder / "excerpts.parquet", row_group_size=FILE_ARTICLES)
    return planted
