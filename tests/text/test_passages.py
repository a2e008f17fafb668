import numpy as np

from sketchlake.arrays.buffers import offsets_of
from sketchlake.text import passages
from sketchlake.text.tokens import Tokens


def test_anchors_are_the_least_phrases_of_every_window():
    rng = np.random.default_rng(0)
    sizes = np.array([0, 5, 30, 31, 0, 400, 7, 90, *[200] * 20])
    tokens = Tokens(offsets_of(sizes), rng.integers(-(2**62), 2**62, sizes.sum()))
    offsets, anchors = passages.anchors(tokens)
    for row, text in enumerate(np.split(tokens.hashes, tokens.offsets[1:-1])):
        alone = [Tokens(np.array([0, 8]), text[start : start + 8]) for start in range(len(text) - 7)]
        phrases = np.array([passages.phrases(phrase)[-1] for phrase in alone], np.int64)
        ranks = phrases * passages._ORDER
        places = {start + int(ranks[start : start + 24].argmin()) for start in range(len(ranks) - 23)}
        assert anchors[offsets[row] : offsets[row + 1]].tolist() == phrases[sorted(places)].tolist()


def test_a_phrase_that_repeats_is_an_anchor_once_in_every_window():
    tokens = Tokens(np.array([0, 30 + 3 * 24]), np.full(30 + 3 * 24, 12345))
    assert passages.anchors(tokens)[1].tolist() == [passages.phrases(tokens)[-1]] * 3


def test_a_run_ends_with_its_list():
    flags = np.array([1, 1, 1, 0, 1, 1, 1, 1, 1, 1], bool)
    assert passages.in_runs(flags, np.array([0, 6, 6, 10]), 3).tolist() == [1, 1, 1, 0, 0, 0, 1, 1, 1, 1]
    assert passages.in_runs(flags[:2], np.array([0, 2]), 4).tolist() == [0, 0]
