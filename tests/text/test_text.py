import unicodedata

import jieba
import numpy as np
import pyarrow as pa
import pytest

from oracles import shingle_set
from sketchlake.text.shingles import shingles
from sketchlake.text.terms import terms
from sketchlake.text.tokens import tokenize


def split(counted):
    return [
        counted.hashes[start:end].tolist() for start, end in zip(counted.offsets, counted.offsets[1:], strict=False)
    ]


def tokens_of(*texts):
    return split(tokenize(pa.array(texts)))


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        ("hello world 42", "  HELLO, “World”… (４２)!\x00"),  # noqa: RUF001
        ("strasse café", unicodedata.normalize("NFD", "STRAßE CAFÉ")),
        ("ガイド abc", "ｶﾞｲﾄﾞ・ＡＢＣ。"),  # noqa: RUF001
        ("北京大学", "北京，大 学！"),
        ("cooperate fine", "co\u00adoperate ﬁne 🙂"),
        ("привет κόσμος", "ПРИВЕТ—ΚΌΣΜΟΣ"),
    ],
)
def test_case_width_form_and_punctuation_do_not_matter(plain, other):
    first, second = tokens_of(plain, other)
    assert first == second != []


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("", 0),
        ("?! …", 0),
        ("iPhone手机15", 4),
        ("がか", 2),
        ("안녕 하세요", 2),
        ("हिन्दी भाषा", 2),
        ("𠮷野家", 3),
        ("ﷺ㌀", 8),
        ("a b", 2),
    ],
)
def test_words_and_single_characters(text, count):
    (tokens,) = tokens_of(text)
    assert len(tokens) == len(set(tokens)) == count


def test_different_words_have_different_hashes():
    words = [np.base_repr(number, 36) for number in range(300_000)] + ["a" * n for n in range(5, 2000)]
    assert len(set(tokens_of(" ".join(words))[0])) == len(words)


def test_a_word_has_one_hash_wherever_it_stands():
    """Words of ASCII take a faster loop than the others, unless they stand at the end of the texts."""
    rng = np.random.default_rng(0)
    words = [
        "a",
        "Be",
        "x9",
        "naïve",
        "ördinary",
        "internationalisé",
        "語",
        "w" * 63,
        "y" * 64,
        "z" * 700,
        "Exactly8",
        "SixteenLetters16",
        "ﬁnancially",
    ]
    alone = [tokens_of(word)[0][0] for word in words]
    texts = [rng.choice(len(words), size) for size in rng.integers(1, 300, 50)]
    written = ["".join(words[word] + rng.choice([" ", ", ", "—"]) for word in text) for text in texts]
    assert tokens_of(*written) == [[alone[word] for word in text] for text in texts]
    every_character = [f"a{chr(code)}b " for code in range(128)]
    assert tokens_of(*every_character) == [tokens_of(text)[0] for text in every_character]


@pytest.mark.parametrize("length", [1, 2, 5])
def test_shingle_sets_overlap_as_plain_pythons_do(length):
    rng = np.random.default_rng(length)
    pieces = ["a ", "B ", "ab", "é", ", ", "語", "ガ", "の", "ｂ ", "7"]  # noqa: RUF001
    texts = ["".join(rng.choice(pieces, size)) for size in [*rng.integers(0, 60, 80), 30_000]]
    ours = [set(hashes) for hashes in split(shingles(tokenize(pa.array(["", *texts])[1:]), length))]
    expected = [shingle_set(text, length) for text in texts]
    assert [[len(a & b) for a in ours] for b in ours] == [[len(a & b) for a in expected] for b in expected]


def test_terms_are_words_in_chinese_and_pairs_in_japanese():
    texts = pa.array(["我们在北京学习Python", "東京の大学", "plain words"])
    found = {
        row: each
        for rows, tokens in terms(texts, tokenize(texts))
        for row, each in zip(rows, split(tokens), strict=True)
    }
    assert [len(found[row]) for row in range(3)] == [5, 4, 2]
    assert found[0][-1] == tokens_of("python")[0][0]


def test_chinese_terms_are_the_words_of_jieba_itself(tmp_path):
    segmenter, rng = jieba.Tokenizer(), np.random.default_rng(0)
    segmenter.tmp_dir = tmp_path
    segmenter.initialize()
    common = [word for word, frequency in segmenter.FREQ.items() if frequency > 300 and min(word) > "\u4dff"]
    texts = ["".join(rng.choice(common, 40)) for _ in range(100)]
    ((_, ours),) = terms(pa.array(texts), tokenize(pa.array(texts)))
    theirs = [word for text in texts for word in segmenter.cut(text, HMM=False)]
    assert len(set(zip(ours.hashes, theirs, strict=True))) == len(set(theirs))
    assert len(set(theirs)) - len(set(ours.hashes)) < 5  # words that differ only in characters that are folded
