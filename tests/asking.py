"""Random expressions with their true members. DuckDB finds each term's users in the log, and sets do the rest."""

import functools
from collections import Counter
from collections.abc import Callable
from datetime import date, timedelta
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

import sketchlake

FIRST_DAY = date(2026, 2, 24)  # so that the days cross a week's and a month's end
CONFIG = {"dimensions": '["site", "device", "url", "tags"]', "more": 'segments = { big = "amount > 7" }'}
CONDITIONS = {
    **{f"site:s{number}": f"site = 's{number}'" for number in (1, 2, 3, 9)},
    **{f"device:{name}": f"coalesce(device = '{name}', false)" for name in ("phone", "desk")},
    "tags:t1": "list_contains(tags, 't1')",
    "segment:big": "amount > 7",
    'url LIKE "/sport/*"': "url GLOB '/sport/*'",
    'url LIKE "*/[12]?"': "url GLOB '*/[12]?'",
    "all": "true",
}


def day(number):
    return FIRST_DAY + timedelta(days=number)


def random_log(seed, users, events, days=9):
    """Some users are far more active than others, and each has a first day."""
    rng = np.random.default_rng(seed)
    ids = (users * rng.random(events) ** 2).astype(int)
    firsts = ids % 3 * (days // 4)
    return pa.table(
        {
            "uid": [f"u{seed}-{number}" for number in ids],
            "ts": pa.array(np.datetime64(FIRST_DAY, "s") + rng.integers(firsts * 86_400, days * 86_400)),
            "site": [f"s{number}" for number in rng.zipf(1.6, events) % 8],
            "device": rng.choice(["phone", "desk", None], events, p=[0.6, 0.3, 0.1]).tolist(),
            "url": [f"/{'sport' if number % 3 else 'news'}/{number}" for number in rng.integers(60, size=events)],
            "tags": [[f"t{tag}" for tag in row[:size]] for size, *row in rng.integers(3, size=(events, 3)).tolist()],
            "amount": rng.integers(10, size=events),
        }
    )


class Random(NamedTuple):
    text: str
    members: Callable  # of a range's first and last day, and of everyone that NOT is relative to
    named: Callable = lambda first, last: set()  # the days that it names, for such a range
    is_not: bool = False


class Oracle:
    """Days are numbered from FIRST_DAY."""

    def __init__(self, log, listed=(), seed=0):
        self.database = duckdb.connect(config={"threads": 1})
        self.database.register("log", log)
        self.database.sql(f"CREATE TABLE events AS SELECT *, ts::DATE - DATE '{FIRST_DAY}' AS day FROM log")
        self.last = self.database.sql("SELECT max(day) FROM events").fetchall()[0][0]
        self.listed = set(listed)
        self.rng = np.random.default_rng(seed)
        self.kinds = ["term", "NOT", "AND", "AND", "OR", "DURING", "DURING", "ON", "THEN", "EVENT", "EVENT"]
        self.by_day = functools.cache(self._by_day)

    def _by_day(self, sql):
        rows = self.database.sql(f"SELECT day, list(uid) FROM events WHERE {sql} GROUP BY day").fetchall()
        return {number: Counter(users) for number, users in rows}

    def users(self, sql, days, times=1):
        found = [own for number, own in self.by_day(sql).items() if number in days]
        if times == 1:
            return set().union(*found)
        return {user for user, events in sum(found, Counter()).items() if events >= times}

    def members(self, expression, first, last):
        everyone = self.users("true", {*range(first, last + 1), *expression.named(first, last)})
        return expression.members(first, last, everyone)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def condition(self, depth):
        if not depth:
            return self.pick(list(CONDITIONS.items()))
        (text, sql), (other_text, other_sql) = self.condition(0), self.condition(depth - 1)
        word = self.pick(["AND", "AND", "OR", "AND NOT", "OR NOT"])
        return f"({text} {word} {other_text})", f"({sql} {word} {other_sql})"

    def expression(self, depth):
        return getattr(self, "_" + (self.pick(self.kinds).lower() if depth else "term"))(depth - 1)

    def _term(self, depth):
        if self.listed and self.rng.random() < 0.1:
            return Random("segment:list", lambda *_: self.listed)
        text, sql = self.condition(0)
        return Random(text, lambda first, last, _: self.users(sql, range(first, last + 1)))

    def _event(self, depth):
        text, sql = self.condition(self.pick([0, 1, 2]))
        times = self.pick([1, 1, 2, 3])
        text = self.pick([text, f"EVENT({text})"]) + f" {times}+ TIMES" if times > 1 else f"EVENT({text})"
        return Random(text, lambda first, last, _: self.users(sql, range(first, last + 1), times))

    def _not(self, depth):
        inner = self.expression(depth)
        return Random(f"NOT {inner.text}", lambda *asked: asked[2] - inner.members(*asked), inner.named, inner)

    def _pair(self, word, one, other, members):
        return Random(f"({one.text} {word} {other.text})", members, lambda *ends: one.named(*ends) | other.named(*ends))

    def _and(self, depth):
        one, other = sorted([self.expression(depth), self.expression(depth)], key=lambda each: bool(each.is_not))
        if other.is_not and not one.is_not:
            return self._pair("AND", one, other, lambda *asked: one.members(*asked) - other.is_not.members(*asked))
        return self._pair("AND", one, other, lambda *asked: one.members(*asked) & other.members(*asked))

    def _or(self, depth):
        one, other = self.expression(depth), self.expression(depth)
        return self._pair("OR", one, other, lambda *asked: one.members(*asked) | other.members(*asked))

    def _during(self, depth):
        inner = self.expression(depth)
        low, high = sorted(self.rng.integers(self.last + 1, size=2).tolist())
        text, ends = self.pick(
            [
                (f"{day(low)}..{day(high)}", lambda last: (low, high)),
                (f"{day(low)}..", lambda last: (low, self.last)),
                (f"..{day(high)}", lambda last: (0, high)),
                (f"{-high}..{-low}", lambda last: (last - high, last - low)),
                (f"LAST {low + 1} DAYS", lambda last: (last - low, last)),
            ]
        )
        return Random(
            f"({inner.text}) DURING {text}",
            lambda _, last, __: self.members(inner, *ends(last)),
            lambda _, last: {*range(ends(last)[0], ends(last)[1] + 1), *inner.named(*ends(last))},
        )

    def _judged_daily(self, depth):
        """A DURING or a THEN directly under ON or THEN has a meaning of its own, which other tests cover."""
        inner = self.expression(depth)
        return inner._replace(text=f"({inner.text} OR site:unseen)")

    def _daily(self, inner, first, last):
        return {each: self.members(inner, each, each) for each in range(max(first, 0), min(last, self.last) + 1)}

    def _named_daily(self, *inners):
        def named(first, last):
            days = range(max(first, 0), min(last, self.last) + 1)
            return {number for each in days for inner in inners for number in inner.named(each, each)}

        return named

    def _on(self, depth):
        inner = self._judged_daily(depth)
        least = self.pick([1, 2, 3])

        def members(first, last, _):
            days = Counter(user for users in self._daily(inner, first, last).values() for user in users)
            return {user for user, count in days.items() if count >= least}

        return Random(f"{inner.text} ON {least}+ DAYS", members, self._named_daily(inner))

    def _then(self, depth):
        steps = [self._judged_daily(depth if place < 2 else 0) for place in range(self.pick([2, 2, 3]))]
        limits = [self.pick([None, 1, 3]) for _ in steps[1:]]

        def members(first, last, _):
            reached = self._daily(steps[0], first, last)
            for step, limit in zip(steps[1:], limits, strict=True):
                reached = {
                    each: users & set().union(*(own for at, own in reached.items() if 0 < each - at <= (limit or 99)))
                    for each, users in self._daily(step, first, last).items()
                }
            return set().union(*reached.values())

        rest = "".join(
            f" THEN {step.text}" + (f" WITHIN {limit} DAYS" if limit else "")
            for step, limit in zip(steps[1:], limits, strict=True)
        )
        return Random(f"({steps[0].text}{rest})", members, self._named_daily(*steps))


def sketched(project, seed=1, users=300, events=2500, days=9, more=""):
    log = random_log(seed, users, events, days)
    project.configure(**CONFIG | {"more": f"{CONFIG['more']}\n{more}"})
    project.write("logs/a.parquet", log)
    project("sketch")
    listed = [f"u{seed}-{number}" for number in range(0, users + 50, 3)]
    lake = sketchlake.open(project.config)
    lake.save("list", ids=listed)
    return lake, Oracle(log, listed, seed)
