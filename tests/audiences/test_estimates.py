"""Counts against Python sets."""

import numpy as np
import pytest

from sketching import DEFAULT_SIZES, as_sketch, sketch_day
from sketchlake.audiences.algebra import Sampling
from sketchlake.audiences.evaluation import Question
from sketchlake.audiences.parsing import parse
from sketchlake.days import ALL_DAYS, numbered_day
from sketchlake.sketches.estimate import FULL_THETA, from_sample
from sketchlake.sketches.samples import Sizes


def count_of(text, days):
    stored = {numbered_day(number): day for number, day in enumerate(days)}

    def sketches(term, asked):
        return [as_sketch(stored[day][term]) for day in asked if term in stored[day]]

    question = Question(parse(text), ALL_DAYS)
    return Sampling([question], list(stored), sketches).size(question).rounded()


class Site:
    def __init__(self, seed, users, events, sizes, days=3):
        self.rng = rng = np.random.default_rng(seed)
        ids = seed * 10**9 + rng.integers(users, size=events)
        columns = {"a": rng.zipf(1.4, events) % 12, "b": rng.integers(6, size=events)}
        self.everyone = set(ids.tolist())
        self.sets = {f"{n}:{v}": set(ids[c == v].tolist()) for n, c in columns.items() for v in np.unique(c)}
        self.days = [
            sketch_day(ids[day::days], {name: column[day::days] for name, column in columns.items()}, sizes)
            for day in range(days)
        ]

    def count(self, text):
        return count_of(text, self.days)

    def random_expression(self, depth):
        kind = self.rng.choice(["term", "NOT", "AND", "AND", "OR"]) if depth else "term"
        if kind == "term":
            name = self.rng.choice([*self.sets, "all", "a:unseen"])
            return name, self.everyone if name == "all" else self.sets.get(name, set())
        text, members = self.random_expression(depth - 1)
        if kind == "NOT":
            return f"NOT {text}", self.everyone - members
        other_text, others = self.random_expression(depth - 1)
        return f"({text} {kind} {other_text})", members & others if kind == "AND" else members | others


def test_a_small_site_is_exact_for_any_expression():
    site = Site(1, 5000, 20_000, DEFAULT_SIZES)
    for _ in range(300):
        text, members = site.random_expression(4)
        assert site.count(text) == (len(members), len(members), len(members), True), text


def test_intervals_cover_the_truth_and_exact_means_exact():
    covered = []
    for seed in range(25):
        site = Site(seed, 30_000, 60_000, Sizes(11, 256, 4096))
        for _ in range(24):
            text, members = site.random_expression(3)
            count = site.count(text)
            assert count.low <= count.users <= count.high
            if count.exact:
                assert count.users == len(members), text
            else:
                covered.append(count.low <= len(members) <= count.high)
    assert len(covered) > 400
    assert np.mean(covered) > 0.92  # 95%, less the scatter of 25 sites


def test_default_sizes_meet_the_stated_errors_on_a_sampled_site():
    site = Site(3, 1_500_000, 2_400_000, DEFAULT_SIZES, days=2)
    assert not site.count("all").exact
    unions = [site.count(name).users / len(members) - 1 for name, members in site.sets.items()]
    assert np.sqrt(np.mean(np.square(unions))) < 0.01
    pairs = {(f"a:{a}", f"b:{b}") for a in range(1, 6) for b in range(6)}
    errors = [site.count(f"{a} AND NOT {b}").users / len(site.sets[a] - site.sets[b]) - 1 for a, b in pairs]
    assert np.sqrt(np.mean(np.square(errors))) < 0.02


def test_an_intersection_is_never_larger_than_its_smaller_side():
    ids = np.arange(200_000)
    day = sketch_day(ids, {"niche": np.where(ids < 20_000, ids // 100, -1), "big": ids * 0}, Sizes(12, 256, 4096))
    for niche in range(200):
        count = count_of(f"big:0 AND niche:{niche}", [day])
        assert count.users <= count.high <= 100
        assert count.high > 0
        assert not count.exact or count.users == 100


def test_an_estimate_that_is_capped_by_an_exact_segment_does_not_become_exact():
    count = from_sample(15, FULL_THETA // 20).capped(from_sample(100, FULL_THETA)).rounded()
    assert (count.low < 100, count.users, count.high, count.exact) == (True, 100, 100, False)


@pytest.mark.parametrize("users", [1, 10, 60, 300, 5000])
@pytest.mark.parametrize("chance", [0.01, 0.05, 0.6])
def test_the_sample_interval_holds_95_percent(users, chance):
    draws = np.random.default_rng(0).binomial(users, chance, 4000)
    counts = [from_sample(int(seen), int(chance * FULL_THETA)).rounded() for seen in draws]
    assert np.mean([count.low <= users <= count.high for count in counts]) >= 0.945
