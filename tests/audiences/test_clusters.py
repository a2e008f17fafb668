"""`cluster`, `profile` and saved segments."""

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import sketchlake
from sketchlake.sketches import mixture


def planted(rng, users, groups, sites=600, visits=14):
    """Groups of uneven sizes with 12 sites each. 40% of the visits go anywhere, mostly to popular sites."""
    group = rng.choice(groups, users, p=(odds := 1 / np.arange(2, groups + 2)) / odds.sum())
    user = np.repeat(np.arange(users), visits)
    anywhere = rng.permutation(sites)[
        rng.choice(sites, len(user), p=(odds := 1 / np.arange(1, sites + 1)) / odds.sum())
    ]
    return (
        group,
        user,
        np.where(rng.random(len(user)) < 0.4, anywhere, 12 * group[user] + rng.integers(12, size=len(user))),
    )


@pytest.mark.parametrize("groups", [1, 2, 7, 25])
def test_planted_groups_are_found_without_being_told_how_many(groups):
    group, user, site = planted(np.random.default_rng(groups), 6000, groups)
    sets = (sparse.csr_array((np.ones(len(user)), (user.astype(np.int32), site.astype(np.int32)))) > 0).astype(
        np.float32
    )
    found = mixture.fit(sets, None, 30).scores(sets).argmax(1)
    table = sparse.coo_array((np.ones(len(group)), (group, found))).toarray()
    assert min(table.max(0).sum(), table.max(1).sum()) >= 0.95 * len(group)
    assert len(mixture.fit(sets, 3, 30).log_sizes) == 3


def test_users_with_one_value_each_are_grouped_by_it():
    values = np.random.default_rng(1).integers(5, size=3000)
    sets = sparse.csr_array(np.eye(5, dtype=np.float32)[values])
    found = mixture.fit(sets, None, 20).scores(sets).argmax(1)
    assert len(set(zip(values, found, strict=True))) == len(set(found)) == 5


def test_numbers_stay_with_their_audiences(project):
    def run(seed, kept):
        group, user, site = planted(np.random.default_rng(seed), 2000, 5)
        is_kept = np.isin(group[user], kept)
        project.write("logs/a.parquet", {"uid": user[is_kept] + 10_000 * seed, "site": site[is_kept]})
        project("cluster")
        clusters = {int(row["user"]) % 10_000: row["cluster"] for row in project.table("user_clusters")}
        return {each: np.bincount([clusters[one] for one in np.flatnonzero(group == each)]).argmax() for each in kept}

    project.configure(time="", more="[cluster]")
    first, second = run(1, [0, 1, 2, 3]), run(2, [1, 2, 3, 4])
    assert sorted(first.values()) == [1, 2, 3, 4]
    assert second == {1: first[1], 2: first[2], 3: first[3], 4: 5}
    for cluster in project("clusters", "--json").rows:
        assert {second[int(site) // 12] for site in cluster["name"].split(", ")} == {cluster["cluster"]}


def test_one_user_is_one_cluster(project):
    project.write("logs/a.csv", "uid,ts,site\nu,2026-03-01,a\nv,2026-03-01,\n")
    project.configure(more="[cluster]\nclusters = 4")
    assert project("cluster", "--json").rows == [{"job": "cluster", "users": 1, "clusters": 1}]


@pytest.fixture
def events(demo):
    rows = pq.read_table(demo.folder / "logs/events.parquet")
    return (
        duckdb.from_arrow(rows)
        .filter("uid IS NOT NULL")
        .project("*, (epoch(ts)::BIGINT + 9 * 3600) // 86400 - 20513 AS day")
    )


def test_clusters_and_saved_segments_are_segments(demo, events):
    members = {row["user"] for row in demo.table("user_clusters") if row["cluster"] == 2}
    there, mobile = (
        {row[0] for row in events.filter(f"day = 2 AND {test}").select("uid").fetchall()}
        for test in ("true", "device = 'mobile'")
    )
    demo("save", "移动 users", "device:mobile")
    demo("save", "both", 'cluster:2 AND segment:"移动 users"')
    expected = {"cluster:2": members & there, "NOT cluster:2": there - members, "segment:both": members & mobile}
    for options in ([], ["--exact"]):
        counted = demo("count", *expected, "--date", "2026-03-03", "--json", *options).rows
        assert [row["users"] for row in counted] == list(map(len, expected.values()))
    demo("export", "cluster:2", "--out", demo.folder / "out.parquet")
    assert set(pq.read_table(demo.folder / "out.parquet")["user"].to_pylist()) == members
    for arguments, message in (
        (["count", "cluster:9"], "Choose from: 1, 2, 3, 4"),
        (["count", "segment:boht"], "Did you mean 'both'"),
        (["save", "buyers", "all"], "rule of the config"),
        (["save", "x", "sight:a"], "no dimension"),
        (["save", "移动 users", "segment:both"], "contain itself"),
        (["saved", "--forget", "移动 users"], "used in both"),
    ):
        assert message in demo(*arguments, status=2).err
    assert [row["name"] for row in demo("saved", "--forget", "both", "--json").rows] == ["listed", "s", "移动 users"]


def test_profiles_are_the_logs_own_shares(demo, events):
    users = {site: set(own) for site, own in events.aggregate("site, list(DISTINCT uid)").fetchall()}
    everyone, lake = set().union(*users.values()), sketchlake.open(demo.config)
    traits = [trait for trait in lake.profile("site:recipes.example") if trait.dimension == "site"]
    assert [trait.value for trait in traits] == ["kitchen.example", "shop.example"]
    for trait in traits:
        both = len(users[trait.value] & users["recipes.example"])
        assert (trait.users, trait.share) == (both, both / len(users["recipes.example"]))
        assert trait.lift == pytest.approx(trait.share * len(everyone) / len(users[trait.value]))
    assert demo("profile", "--json").rows[0]["segment"] == "device:mobile"
    members = {row["user"] for row in demo.table("user_clusters") if row["cluster"] == 1}
    for row in (row for row in demo.table("cluster_profiles") if row["cluster"] == 1):
        assert (row["users"], row["share"]) == (len(members), len(members & users[row["value"]]) / len(members))


def test_a_profile_is_the_same_from_sketches_read_in_bulk(demo, monkeypatch):
    expected = sketchlake.open(demo.config).profile("site:recipes.example")
    monkeypatch.setattr("sketchlake.audiences.questions.profiles._MANY_SKETCHES", 0)
    assert sketchlake.open(demo.config).profile("site:recipes.example") == expected != []
