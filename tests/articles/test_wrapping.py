"""Stories are compared, and not their markup, their script or the furniture around them."""

import html

import numpy as np
import opencc
import pytest

from articling import SIMPLIFIED, configure, edited, pairs_of, run, words
from oracles import pairs_over, shingle_set


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def exact_pairs(stories):
    return pairs_over({id_: shingle_set(story, 5) for id_, story in stories.items()}, 0.8)


@pytest.mark.parametrize(("count", "length", "part_bytes"), [(30, 120, 10**9), (30, 120, 50_000), (6, 80, 10**9)])
def test_furniture_makes_no_pair_and_hides_none(project, rng, monkeypatch, count, length, part_bytes):
    monkeypatch.setattr("sketchlake.articles.jobs.articles._PART_BYTES", part_bytes)
    stories = {f"site-{n}": words(rng, length) for n in range(count)}
    stories |= {"site-copy": edited(rng, stories["site-0"], 1), "elsewhere": stories["site-1"]}
    stories |= {f"other-{n}": words(rng, 200) for n in range(300)}
    header, footer = words(rng, 1000), words(rng, 600)
    pages = {id_: f"{header} {story} {footer}" if "site" in id_ else story for id_, story in stories.items()}
    configure(project)
    run(project, pages)
    assert pairs_of(project) == exact_pairs(stories)
    assert len(pairs_of(project)) == 2
    assert project.table("article_excerpts") == []
    configure(project, 'related = 0\nfurniture = "keep"')
    run(project, pages)
    assert pairs_of(project).items() <= exact_pairs(pages).items()
    assert len(pairs_of(project)) >= count * (count - 1) / 2


@pytest.mark.parametrize("is_behind_furniture", [False, True])
def test_a_story_that_many_papers_print_is_not_furniture(project, rng, is_behind_furniture):
    wire, furniture = words(rng, 500), words(rng, 1600) * is_behind_furniture
    copies = {f"copy-{n}": f"{words(rng, 8)} {edited(rng, wire, n % 3)}" for n in range(300)}
    extended = {f"extended-{n}": f"{wire} {words(rng, 60)}" for n in range(0 if is_behind_furniture else 10)}
    others = {f"other-{n}": words(rng, 120) for n in range(30)}
    configure(project)
    run(project, {id_: f"{furniture} {text}" for id_, text in (copies | extended | others).items()})
    assert {row["id"]: row["group_id"] for row in project.table("article_groups")} == dict.fromkeys(
        copies | extended, "copy-0"
    )


def test_stories_with_many_copies_each_behind_one_furniture(project, rng):
    furniture = words(rng, 1600)
    stories = {
        f"{number}-{copy}": edited(rng, story, 1)
        for number, story in enumerate(words(rng, 200) for _ in range(12))
        for copy in range(10)
    }
    configure(project, 'related = 0\nmethod = "exact"')
    run(project, {id_: f"{story} {furniture}" for id_, story in stories.items()})
    assert pairs_of(project) == exact_pairs(stories)


def test_a_byline_that_is_left_matches_only_behind_the_same_furniture(project, rng):
    first, second = words(rng, 300), words(rng, 300)
    pages = {f"{n}": f"{first if n % 2 else second} {words(rng, 150)}" for n in range(20)}
    pages |= {"a": f"{first} (Reuters)", "b": f"(Reuters) {first}", "c": f"{second} (Reuters)", "d": first, "e": second}
    configure(project)
    run(project, pages | {"f": second})
    assert pairs_of(project) == {("a", "b"): 1, ("e", "f"): 1}


def test_furniture_that_comes_and_goes_gives_what_a_full_run_does(new_project, rng):
    updated, full = new_project("updated"), new_project("full")
    furniture = words(rng, 1600)
    pages = {f"site-{n}": f"{furniture} {words(rng, 120)}" for n in range(8)}
    files = {"a": dict(list(pages.items())[:3]) | {f"{n}": words(rng, 99) for n in range(200)}, "b": pages}
    files["b"] = dict(list(pages.items())[3:])
    files["c"] = {"copy": pages["site-0"] + " more"}
    for name, pairs in [("a", 3), ("b", 0), ("c", 1), (None, 6)]:
        for project in (updated, full):
            configure(project, path="articles")
            if name:
                project.write(f"articles/{name}.parquet", {"id": list(files[name]), "text": [*files[name].values()]})
            else:
                (project.folder / "articles/b.parquet").unlink()
        updated("articles")
        full("articles", "--full")
        assert len(pairs_of(updated)) == pairs
        for table in ("article_pairs", "article_groups", "article_signatures", "article_texts", "article_furniture"):
            assert updated.table(table) == full.table(table)


def test_markup_and_traditional_characters_make_no_difference(project, rng):
    lines = [f"{words(rng, 12)} café & l'été <ann@example.org>" for _ in range(8)]
    marked = "".join(f'<p class="a b"><b>{line[0]}</b>{html.escape(line[1:])}</p>' for line in lines)
    chinese = "".join(rng.choice(SIMPLIFIED, 300)) + "他为了了解这个复杂的问题，看着里面的头发，什么也没干"
    texts = {
        "plain": "\n".join(lines),
        "marked": marked.replace("é", "&eacute;") + f"<script>{words(rng, 50)}</script><!-- {words(rng, 50)} -->",
        "zh": chinese,
        **{f"zh-{way}": opencc.OpenCC(way).convert(chinese) for way in ("s2t", "s2tw", "s2hk")},
    }
    configure(project)
    run(project, texts)
    assert len(pairs := pairs_of(project)) == 7
    assert set(pairs.values()) == {1}


def test_related_lists_follow_the_stories_behind_furniture(project, rng):
    sites = [words(rng, 1600) for _ in range(2)]
    pages = {
        f"{subject}-{n}": sites[n % 2] + "".join(f" s{subject}w{word}" for word in rng.integers(200, size=120))
        for subject in range(9)
        for n in range(4)
    }
    configure(project, "related = 3")
    run(project, pages)
    assert all(
        [other[0] for other in row["related"]] == [row["id"][0]] * 3 for row in project.table("related_articles")
    )
