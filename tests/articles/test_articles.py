import json
import os

import numpy as np
import pytest

import sketchlake
from articling import configure, corpus, last_run, pairs_of, run
from oracles import pairs_over, shingle_set


@pytest.fixture
def tiny_tasks(monkeypatch):
    """So that a small input takes the paths of a large one."""
    monkeypatch.setattr("sketchlake.articles.jobs.articles._PART_BYTES", 15_000)
    monkeypatch.setattr("sketchlake.similarity.threshold.BLOCK_TOKENS", 9000)


@pytest.mark.parametrize(
    ("shingle", "threshold", "boilerplate", "method", "expected_method"),
    [
        (5, 0.8, 0, "auto", "lsh"),
        (1, 0.1, 10, "auto", "exact"),
        (1, 0.3, 10, "lsh", "lsh"),
        (5, 0.8, 250, "auto", "exact"),
        (5, 0.8, 250, "lsh", "lsh"),
    ],
)
def test_pairs_and_groups_equal_brute_force(
    project, tiny_tasks, shingle, threshold, boilerplate, method, expected_method
):
    configure(
        project, f'related = 0\nfurniture = "keep"\nshingle = {shingle}\nthreshold = {threshold}\nmethod = "{method}"'
    )
    texts = corpus(1, boilerplate=boilerplate)
    assert f"method: {expected_method}" in run(project, texts).err.lower()
    expected, found = (
        pairs_over({id_: shingle_set(text, shingle) for id_, text in texts.items()}, threshold),
        pairs_of(project),
    )
    assert found.items() <= expected.items()
    assert len(found) >= len(expected) * (1 if expected_method == "exact" else 0.99) > 50
    assert last_run(project)["method"] == expected_method
    assert last_run(project)["recall"] == pytest.approx(len(found) / len(expected), abs=0.01)


@pytest.mark.parametrize(("boilerplate", "furniture"), [(0, "remove"), (250, "remove"), (250, "keep")])
def test_an_update_gives_what_a_full_run_does(new_project, tiny_tasks, boilerplate, furniture):
    updated, full = new_project("updated"), new_project("full")
    for project in (updated, full):
        configure(project, f'related = 0\nfurniture = "{furniture}"')
    texts = corpus(2, boilerplate=boilerplate)
    run(updated, texts)
    ids = list(texts)
    texts |= {f"new-{n}": texts[ids[n]] + " more" * (n % 2) for n in range(0, 60, 3)}
    assert run(updated, texts).rows[0]["new"] == 20
    texts |= {ids[n]: texts[ids[n + 40]] for n in range(0, 20, 2)} | {"renamed": texts[ids[100]]}
    texts = {id_: text for id_, text in texts.items() if id_ not in ids[95:110]}
    counts = run(updated, texts).rows[0]
    assert (counts["new"], counts["changed"], counts["removed"]) == (1, 10, 15)
    run(full, texts)
    for table in ("article_pairs", "article_groups", "article_excerpts", "article_signatures", "article_texts"):
        assert updated.table(table) == full.table(table)
    assert dict(last_run(updated)["counts"])["candidates"] <= dict(last_run(full)["counts"])["candidates"] / 2
    assert "No article has changed" in run(updated, texts).err


@pytest.mark.parametrize("related", [0, 3])
def test_added_files_alone_are_read_and_give_what_a_full_run_does(new_project, monkeypatch, related):
    monkeypatch.setattr("sketchlake.articles.jobs.articles._PART_BYTES", 10**9 if related else 10**6)
    updated, full = new_project("updated"), new_project("full")
    old = corpus(4) | {"empty": "..."}
    ids = list(old)
    copies = {f"new-{n}": old[ids[n]] + " more" * (n % 2) for n in range(0, 60, 3)}

    def add(name, texts, more=(), **options):
        for project in (updated, full):
            configure(project, f"related = {related}", "articles")
            rows = {"id": [*texts, *more], "text": [*texts.values(), *["short"] * len(more)]}
            project.write(f"articles/{name}.parquet", rows, **options)
        return updated("articles", "--json")

    def check(outcome):
        counts = full("articles", "--full", "--json").rows[0]
        assert outcome.rows[0] | {"new": 0, "changed": 0} == counts | {"new": 0}
        for table in ("article_pairs", "article_groups", "article_signatures", "article_excerpts"):
            assert updated.table(table) == full.table(table)
        assert [row["id"] for row in updated.table("related_articles")] == [
            row["id"] for row in full.table("related_articles")
        ]
        assert [row["row"] for row in updated.table("rejects")] == [row["row"] for row in full.table("rejects")] != []

    add("m", old, [None, ids[0]])
    assert "in a file that has not changed" in add("z", corpus(5, families=5), compression="none").err
    check(outcome := add("a", copies, ["new-3"]))
    assert outcome.rows[0]["new"] == 20
    assert "every file is read" in (outcome := add("b", {ids[70]: old[ids[5]] * 50})).err
    # An edit that keeps the file's size and time.
    before = (updated.folder / "articles/z.parquet").stat()
    for project in (updated, full):
        path = project.folder / "articles/z.parquet"
        path.write_bytes(path.read_bytes().replace(b" w1", b" v1"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    check(outcome := updated("articles", "--json"))
    assert outcome.rows[0]["changed"] > 0


def test_unread_files_keep_their_rejects_and_count_toward_the_limit(project):
    def add(name, good, bad):
        ids = [f"{name}{number}" for number in range(good)] + [None] * bad
        return project.write(f"articles/{name}.parquet", {"id": ids, "text": [name] * len(ids)})

    configure(project, path="articles")
    add("a", 95, 5)
    project("articles")
    rejects, added = project.table("rejects"), add("b", 5, 5)
    assert "10 of 110 rows" in project("articles", status=2).err
    added.unlink()
    add("a", 10, 90)
    project("articles", status=2)
    add("a", 95, 5)
    project("articles")
    assert project.table("rejects") == rejects


def test_a_run_that_died_between_its_writes_is_not_built_on(project):
    configure(project)
    texts = corpus(3, families=10)
    run(project, texts)
    pairs = pairs_of(project)
    project.delta("article_pairs").delete()
    assert run(project, texts).rows[0]["new"] == len(texts)
    assert pairs_of(project) == pairs != {}


def test_many_copies_stand_as_pairs_with_their_first(project):
    configure(project, "related = 3")
    text = " ".join(f"w{n}" for n in range(100))
    copies = {f"copy{n:05}": text.upper() if n % 2 else text for n in range(20_000)}
    run(project, copies | {"near": text + " x", "few1": "w1 w2", "few2": "W1, w2", "few3": "w1 w2!"})
    star = {("copy00000", id_) for id_ in [*list(copies)[1:], "near"]}
    assert set(pairs_of(project)) == star | {("few1", "few2"), ("few1", "few3"), ("few2", "few3")}
    lake = sketchlake.open(project.config)
    assert [row.id for row in lake.related("copy00777")] == ["few1"]
    assert lake.duplicates("few2") == ["few1", "few3"]


def test_empty_articles_and_repeated_ids(project):
    configure(project, "max_rejected = 0.2", "articles.csv", 'id = "id"\ntext = ["title", "body"]')
    rows = ["1,,", "2,...,!", "3,,", "4,Hi,there", "4,Hi,there", "4,Hi,", "5,,hi there", "5,no,", ",no id,", ",,"]
    project.write("articles.csv", "\n".join(["id,title,body", *rows]))
    outcome = project("articles", "--json")
    assert "10 rows read = 5 accepted + 2 skipped + 3 rejected" in outcome.err
    assert outcome.rows[0]["empty"] == 3
    assert pairs_of(project) == {("4", "5"): 1.0}
    rejects = [(row["reason"][:10], json.loads(row["row"])["title"]) for row in project.table("rejects")]
    assert rejects == [("another ro", "Hi"), ("another ro", "no"), ("id is miss", "no id")]
    assert [row["related"] for row in project.table("related_articles")] == [[]] * 5
    project.write("articles.csv", "id,title,body\n")
    assert project("articles", "--json", "--allow-shrink").rows[0]["removed"] == 5
    assert pairs_of(project) == {}


def test_token_arrays_and_libsvm_with_a_limit_on_common_words(project):
    sets = {"1": {1, 2, 3, 9}, "2": {2, 3, 4, 9}, "4": {7, 8, 9}, "5": {5, 9}}
    project.write("a.jsonl", "\n".join(json.dumps({"id": id_, "words": sorted(words)}) for id_, words in sets.items()))
    configure(project, "shingle = 1\nthreshold = 0.1", "a.jsonl", 'id = "id"\ntokens = "words"')
    project("articles")
    assert pairs_of(project) == pairs_over(sets, 0.1)
    project.write(
        "news.libsvm", "3 1:2 2:1 3:0.5 9:1\n3 2:1 3:1 4:10 7:0 9:1 # note\n\n+1 7:1 8:1 9:1\n2 5:1 9:1 6:0.0\n"
    )
    configure(project, "threshold = 0.1\nmethod = 'exact'", "news.libsvm", "")
    project("articles")
    assert pairs_of(project) == pairs_over(sets, 0.1)
    configure(project, "threshold = 0.1\nmax_share = 0.5", "news.libsvm", "")
    project("articles")
    assert pairs_of(project) == {("1", "2"): 0.5}


def test_too_many_pairs_are_refused_before_they_are_listed(project):
    configure(project, "max_pairs = 1000")
    same = " ".join(f"w{n}" for n in range(100))
    project.write("articles.parquet", [{"id": n, "text": f"{same} x{n}"} for n in range(300)])
    assert "`max_share`" in project("articles", status=2).err


def test_related_articles_share_their_subject_in_any_language(new_project, monkeypatch):
    subjects = {
        "en-sea": ["whale", "tide", "coral", "reef", "shark", "anchor", "harbour", "sailor"],
        "en-law": ["judge", "court", "appeal", "verdict", "lawyer", "statute", "jury", "trial"],
        "zh-money": ["银行", "股票", "基金", "利率", "投资", "贷款", "证券", "债券"],
        "zh-sport": ["足球", "比赛", "冠军", "教练", "球员", "联赛", "进球", "裁判"],
        "ja-food": ["ラーメン", "すし", "てんぷら", "うどん", "カレー", "みそ汁", "おにぎり", "そば"],
    }
    rng = np.random.default_rng(0)
    texts = {
        f"{s}-{n}": (" " if "en" in s[:2] else "").join(rng.choice(w, 14))
        for s, w in subjects.items()
        for n in range(12)
    }
    texts["en-sea-copy"] = texts["en-sea-0"] + " whale"
    whole, split = new_project("whole"), new_project("split")
    configure(whole, "related = 5")
    run(whole, texts)
    for row in whole.table("related_articles"):
        assert [other[:5] for other in row["related"]] == [row["id"][:5]] * 5
        assert row["scores"] == sorted(row["scores"], reverse=True)
        assert 0 < row["scores"][0] <= 1
        assert len({"en-sea-0", "en-sea-copy"} & {row["id"], *row["related"]}) <= 1
    assert [row["rank"] for row in whole("related", "ja-food-3", "--json").rows] == [1, 2, 3, 4, 5]
    assert "no related list" in whole("related", "nope", status=2).err
    monkeypatch.setattr("sketchlake.articles.jobs.articles._PART_BYTES", 1500)
    configure(split, "related = 5")
    run(split, dict(reversed(texts.items())))
    assert split.table("related_articles") == whole.table("related_articles")


def test_config_mistakes(project):
    project.write("articles.parquet", [{"id": 1, "text": "a"}])
    for content, message in [
        ('id = "id"', "either `text`"),
        ('id = "id"\ntokens = "text"', "Name an array"),
        ('id = "id"\ntext = "txt"', "'text'?"),
    ]:
        configure(project, content=content)
        assert message in project("articles", status=2).err
    project.configure()
    assert "no [articles] section" in project("articles", status=2).err
    assert "Run `sketchlake articles`" in project("related", "1", status=2).err


def test_paragraphs_in_csv_and_a_result_without_duplicates(project):
    configure(project, path="articles.csv")
    project.write("articles.csv", 'id,text\n1,"First paragraph.\nSecond one, with a comma."\n2,Other\n')
    assert project("articles", "--json").rows[0]["articles"] == 2
    assert project("duplicates", "1", "--json").rows == []
