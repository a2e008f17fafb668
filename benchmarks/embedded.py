"""The embedded engine: each job on the demo's input, and inputs of a laptop's size beside single-process peers."""

import shutil
import statistics
import subprocess
import sys

import sketchlake
from corpora import write_articles
from harness import BIN, main, measure, report, warm
from merchants import generated, splink
from operations import fresh_demo
from shapes import corpus_of
from similarity import run_peer

_RUNS = 3


def embedded(job, config, *arguments, is_first=True):
    """The median seconds of the whole process. `is_first` removes the warehouse before each run."""
    command, times = [BIN / "sketchlake", job, "-c", config, "--engine", "embedded", *arguments], []
    for _ in range(_RUNS):
        if is_first:
            shutil.rmtree(config.parent / "warehouse", ignore_errors=True)
        times.append(measure(*command).seconds)
    return statistics.median(times)


def import_seconds(log):
    """From the output of `python -X importtime`, in which the first figure is a module's own microseconds."""
    figures = (line.split(":")[1].split("|")[0].strip() for line in log.splitlines() if line.startswith("import time:"))
    return sum(int(figure) for figure in figures if figure.isdigit()) / 1e6


def demo(options):
    folder = fresh_demo(options, "small")
    config = folder / "sketchlake.toml"
    jobs = {job: [] for job in ("recommend", "cluster", "articles", "merchants", "sketch", "overlap")}
    jobs |= {"export": ["segment:buyers", "--out", folder / "buyers.csv"], "places": []}
    jobs |= {"nearby-join": ["--stops", folder / "places.parquet", "--radius", "20"]}
    for job, arguments in jobs.items():
        seconds = embedded(job, config, *arguments, is_first=job not in ("overlap", "export", "nearby-join"))
        command = [sys.executable, "-X", "importtime", "-m", "sketchlake", job, "-c", config, *arguments]
        done = subprocess.run([*command, "--engine", "embedded"], capture_output=True, text=True, check=True)
        past = seconds - import_seconds(done.stderr)
        report(job, f"{seconds:.2f} s, {past:.2f} s past the imports", "2 s", past <= 2)


def articles(options):
    """60,000 of about 250 words."""
    count = int(60_000 * options.scale)
    sources = {"English": write_articles(options.work / f"articles-{count}", count)}
    sources["Chinese"] = corpus_of(options, "Chinese")
    config = options.work / "embedded-articles/sketchlake.toml"
    config.parent.mkdir(exist_ok=True)
    for language, source in sources.items():
        config.write_text(
            f'warehouse = "warehouse"\n[articles]\npath = "{source}"\nid = "id"\ntext = "text"\nrelated = 0\n'
        )
        warm(source)
        ours = embedded("articles", config)
        for peer, least in (("daft", 1), ("rensa", 1.5)):
            theirs = statistics.median(run_peer(options, peer, source, language).seconds for _ in range(_RUNS))
            figure = f"{ours:.2f} s against {theirs:.2f} s, {theirs / ours:.2f}x"
            report(f"near-duplicates in {language} against {peer}", figure, f"{least}x", theirs >= least * ours)


def merchants(options):
    config = generated(options, int(100_000 * options.scale))
    warm(config.parent)
    ours = embedded("merchants", config)
    f1 = sketchlake.open(config).evaluate(config.parent / "labels.csv")["f1"]
    runs = [splink(config.parent, "narrow") for _ in range(_RUNS)]
    theirs = statistics.median(run.seconds for run, _ in runs)
    figure = f"{ours:.2f} s, F1 {f1:.3f}, against {theirs:.2f} s, F1 {runs[0][1]:.3f}; {theirs / ours:.2f}x"
    report("merchants against Splink with narrow blocks", figure, "1x", ours <= theirs)


if __name__ == "__main__":
    main({"demo": demo, "articles": articles, "merchants": merchants}, __doc__)
