"""Lasting ids over sequences of days, and people's decisions, without Spark."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from sketchlake.errors import UserError
from sketchlake.merchants.decisions import Decision, InForce, Known
from sketchlake.merchants.matching.identity import EVENTS, Heirs, Registry
from sketchlake.merchants.tables import MERCHANT_REGISTRY

NO_HEIRS = Heirs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool))


class Days:
    """A day is groups of records, such as "ab c". A capital letter is a record that now is another shop."""

    def __init__(self):
        self.registry, self.generation = pa.RecordBatch.from_pylist([], MERCHANT_REGISTRY.schema), 0

    def __call__(self, day, heirs=NO_HEIRS):
        names, groups = day.replace(" ", ""), [number for number, group in enumerate(day.split()) for _ in group]
        columns = {
            "key": list(map(ord, names.lower())),
            "digest": list(map(ord, names)),
            "is_replaced": list(map(str.isupper, names)),
        }
        records = pa.record_batch(
            columns, pa.schema({"key": pa.int64(), "digest": pa.int64(), "is_replaced": pa.bool_()})
        )
        self.generation += 1
        found = Registry(self.registry, records).identify(
            np.array(groups, np.int32), heirs, self.generation, np.zeros(len(groups), np.int64)
        )
        self.registry = found.registry
        self.events = {(row["merchant"], EVENTS[row["event"]], row["other"]) for row in found.events.to_pylist()}
        return dict(zip(names.lower(), found.merchants[groups].tolist(), strict=True))


def test_in_a_merge_the_older_id_stays_and_retired_ids_follow_it():
    days = Days()
    a = days("a")["a"]
    b = days("a bc")["b"]
    d = days("a bc def")["d"]
    assert days("a bcdef")["d"] == b
    assert days.events == {(d, "merged", b)}
    assert set(days("abcdef").values()) == {a}
    assert days.events == {(b, "merged", a), (d, "merged", a)}


def test_in_a_split_the_larger_part_keeps_the_id():
    days = Days()
    old, new = days("abc")["a"], days("a bc")
    assert new["b"] == old != new["a"]
    assert days.events == {(new["a"], "split", old)}


def test_a_record_that_comes_back_rejoins_its_merchant_even_after_a_merge():
    days = Days()
    old, first = days("z")["z"], days("z ab c")
    days("z a")
    assert days.events == {(first["c"], "closed", 0)}
    days("za")
    assert days("b c") == {"b": old, "c": first["c"]}
    assert days.events == {(first["c"], "reopened", 0)}


def test_records_that_come_back_do_not_take_the_id_from_one_that_stayed():
    days = Days()
    old = days("abc")["a"]
    days("c")
    assert days("ab c")["c"] == old


def test_an_id_does_not_pass_to_another_shop_under_the_same_record():
    days = Days()
    old, new = days("a")["a"], days("A")["a"]
    assert days.events == {(old, "closed", 0), (new, "created", 0)}
    assert days("A")["a"] == new != old  # as a run that is repeated after a crash finds it


def test_an_heir_takes_over_the_id():
    days = Days()
    old = days("a")["a"]
    assert days("b", Heirs(np.array([0]), np.array([ord("a")]), np.array([True])))["b"] == old
    assert days.events == set()
    assert days.registry["lineage"].to_pylist() == [ord("a")] * 2


@pytest.mark.parametrize("seed", range(20))
def test_random_days_keep_every_promise(seed):
    rng, days, before, retired, seen = random.Random(seed), Days(), {}, set(), set()
    homes = {name: rng.randrange(8) for name in "abcdefghijklmnop"}
    for _ in range(15):
        homes |= {name: rng.choice([None, rng.randrange(8)]) for name in rng.sample(list(homes), 3)}
        groups = ["".join(name for name in homes if homes[name] == home) for home in range(8)]
        now = days(" ".join(filter(None, groups)))
        assert len(set(now.values())) == len(list(filter(None, groups)))
        assert not retired & set(now.values())
        for group in filter(None, groups):
            if group[0] in before and set(group) == {name for name in before if before[name] == before[group[0]]}:
                assert now[group[0]] == before[group[0]]
        kinds = Counter((merchant, event) for merchant, event, _ in days.events)
        assert {merchant for merchant, event in kinds if event in ("created", "split")} == set(now.values()) - seen
        assert set(before.values()) - set(now.values()) <= {
            merchant for merchant, event in kinds if event in ("merged", "closed")
        }
        assert all(other in now.values() for _, event, other in days.events if event == "merged")
        retired |= {merchant for merchant, event in kinds if event == "merged"}
        before, seen = now, seen | set(now.values())


def test_contradictions_are_refused_and_named():
    standing = InForce([])

    def decide(action, pair):
        return standing.add(Decision.of(action, *(Known("s", name, ord(name)) for name in pair), "tester"))

    for action, pair in (("bind", "ab"), ("bind", "bc"), ("unbind", "cd"), ("bind", "de")):
        decide(action, pair)
    assert decide("bind", "ba") is None
    with pytest.raises(
        UserError, match=r"contradicts: bind s:a s:b \(tester.*bind s:b s:c.*unbind s:c s:d.*bind s:d s:e"
    ):
        decide("bind", "ae")
    for action, pair, message in (
        ("unbind", "ac", "bind s:b s:c"),
        ("undo", "ac", "none to undo"),
        ("bind", "aa", "twice"),
    ):
        with pytest.raises(UserError, match=message):
            decide(action, pair)
    decide("undo", "bc")
    assert decide("bind", "ae").sequence == 6
