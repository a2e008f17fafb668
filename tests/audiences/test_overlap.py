from collections import defaultdict
from datetime import date

import numpy as np
import pytest

from oracles import shared_counts


def write_log(project, users, scale):
    """Pairs of sister sites, a giant with a niche inside, and a device that nearly everyone has."""
    rng = np.random.default_rng(0)
    audiences = {"giant": np.arange(users // 3), "niche": np.arange(0, 40 * scale), "tiny": np.arange(5)}
    for pair in range(15):
        pool = rng.choice(users, rng.integers(30, 200) * scale, replace=False)
        audiences |= {f"{side}{pair}": pool[rng.random(len(pool)) < rng.uniform(0.2, 0.9)] for side in "ab"}
    audiences[None] = np.arange(users)
    ids = np.concatenate(list(audiences.values()))
    sites = [site for site, members in audiences.items() for _ in members]
    days, devices = rng.integers(1, 4, len(ids)), np.where(ids % 20, "phone", "desk")
    project.write("logs/a.parquet", {"uid": ids, "ts": 20260300 + days, "site": sites, "device": devices})

    def sets(first=1):
        found = defaultdict(set)
        for user, day, site, device in zip(ids.tolist(), days, sites, devices.tolist(), strict=True):
            for name in [("all", "all"), ("device", device)] + [("site", site)] * bool(site) if day >= first else []:
                found[name].add(user)
        return len(found.pop(("all", "all"))), found

    return sets


def stored(project):
    rows = project.table("audience_overlap")
    return {((row["dimension_a"], row["value_a"]), (row["dimension_b"], row["value_b"])): row for row in rows}


def test_a_small_site_is_exact_and_banding_finds_its_jaccard_pairs(project, monkeypatch):
    monkeypatch.setattr("sketchlake.audiences.jobs.overlap._PART_BYTES", 200_000)
    monkeypatch.setattr("sketchlake.similarity.threshold.BLOCK_TOKENS", 5000)
    everyone, sets = write_log(project, 9000, 1)(first=2)
    project.configure(dimensions='["site", "device"]', more="[overlap]\nwindow_days = 2")
    project("sketch")
    assert "Method: exact" in project("overlap", "--date", "2026-03-03").err
    expected = {}
    for (a, b), both in shared_counts(sets).items():
        sizes = len(sets[a]), len(sets[b])
        jaccard, containment, lift = (
            both / (sum(sizes) - both),
            both / min(sizes),
            both * everyone / sizes[0] / sizes[1],
        )
        if both >= 20 and (jaccard >= 0.1 or (containment >= 0.5 and lift >= 2)):
            expected[a, b] = (*sizes, both, both, both, jaccard, containment, pytest.approx(lift), True)
    names = [
        "users_a",
        "users_b",
        "users_both",
        "users_both_low",
        "users_both_high",
        "jaccard",
        "containment",
        "lift",
        "exact",
    ]
    found = stored(project)
    assert {pair: tuple(row[name] for name in names) for pair, row in found.items()} == expected
    assert {(row["from_day"], row["to_day"]) for row in found.values()} == {(date(2026, 3, 2), date(2026, 3, 3))}
    assert found[("site", "giant"), ("site", "niche")]["jaccard"] < 0.02
    assert [row["segment"] for row in project("overlaps", "site:niche", "--json").rows] == ["site:giant"]

    for threshold in (0.1, 0.5):
        project.configure(dimensions='["site", "device"]', more=f'[overlap]\nmethod = "lsh"\nmin_jaccard = {threshold}')
        assert "LSH banding" in project("overlap", "--from", "2026-03-02").err
        assert stored(project) == {pair: row for pair, row in found.items() if row["jaccard"] >= threshold}


def test_sampled_segments_are_within_their_bounds(project):
    _, sets = write_log(project, 200_000, 80)()
    project.configure(more='[sketch]\nday_sample = 10000\nsegment_sample = 1024\n[overlap]\ndimensions = "site"')
    project("run")
    found, both = stored(project), shared_counts(sets)
    jaccards = {(a, b): both[a, b] / len(sets[a] | sets[b]) for a, b in both if a[0] == "site"}
    assert {pair for pair, jaccard in jaccards.items() if jaccard >= 0.13} | {
        (("site", "giant"), ("site", "niche"))
    } <= set(found)
    assert np.sqrt(np.mean([(row["jaccard"] - jaccards[pair]) ** 2 for pair, row in found.items()])) < 0.02
    assert np.mean([row["jaccard_low"] <= jaccards[pair] <= row["jaccard_high"] for pair, row in found.items()]) > 0.85
    assert (
        np.mean([row["users_both_low"] <= both[pair] <= row["users_both_high"] for pair, row in found.items()]) > 0.85
    )
    assert not all(row["exact"] for row in found.values())


def test_overlap_refuses_what_count_would(project):
    project.write("logs/a.parquet", [{"uid": 1, "ts": "2026-03-01", "site": "a", "other": "b"}])
    assert "Run `sketchlake sketch`" in project("overlap", status=2).err
    project("sketch")
    assert project("overlap", "--json").rows[0]["pairs"] == 0
    project.configure(dimensions='["site", "other"]')
    assert "other is missing on 2026-03-01" in project("overlap", status=2).err
    project.configure(more='[overlap]\ndimensions = ["sites"]')
    assert "Did you mean 'site'?" in project("check", status=2).err
