"""`merchants`: its quality on labelled sets, and its speed beside Splink, in full, day by day and in `lookup`."""

import os
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

import sketchlake
from harness import HERE, JOBS, command, main, measure, report, submit, warm
from merchant_sets import LISTS, is_for_training, made_up, prepare, trained, training_sets, write_config
from sketchlake.geo.datums import from_wgs84

TARGETS = {"hangzhou": 0.95, "nanjing": 0.92, "fodors-zagat": 0.98, "singapore": 0.94, "edinburgh": 0.94}
TARGETS |= {"singapore-relations": 0.93, "seattle-relations": 0.93}


def by_command(config, *options):
    return command("merchants", "-c", config, *options)


def by_spark_submit(config, *options):
    return submit(JOBS / "match_merchants.py", "-c", config, *options)


def from_nothing(run, config):
    shutil.rmtree(config.parent / "warehouse", ignore_errors=True)
    warm(config.parent)
    return run(config)


def quality(options):
    """Each set is matched by a model that has not seen it."""
    if not options.data:
        return
    sets = training_sets(options.data, options.work)
    for name, target in TARGETS.items():
        model, found = options.work / f"without-{name}.json", {}
        model.write_text(trained(sets, without=name).text())
        for scorer in ("rules", "model"):
            config = prepare(name, options.data, options.work, model=model, scorer=scorer)
            sketchlake.open(config).run("merchants", full=True)
            found[scorer] = sketchlake.open(config).evaluate(config.parent / "labels.csv")
        figure = "F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}".format(**found["model"])
        report(name, f"{figure}; the rules {found['rules']['f1']:.3f}", str(target), found["model"]["f1"] >= target)
        survived = found["model"]["recall_any_route"]
        report(f"{name}, true pairs that survive recall", f"{survived:.2%}", "99.5%", survived >= 0.995)
        if name.endswith("-relations"):
            report_parts(name, config)


def report_parts(name, config):
    """A part counts as found if its merchant's one `part_of` names the labelled place's."""
    lake, pairs = sketchlake.open(config), pd.read_csv(config.parent / "parts.csv")
    merchants = lake.table("merchant_links").to_pandas().set_index("id").merchant_id
    hosts = lake.table("merchant_relations").to_pandas().set_index("merchant_id").related_id
    names = lake.table("merchant_records").to_pandas().set_index("id").name.str.lower().str.strip()
    part, host, is_true = pairs.id_a.map(merchants), pairs.id_b.map(merchants), pairs.match == 1
    is_found = part.map(hosts) == host
    report(f"{name}, part_of", f"F1 {2 * (is_found & is_true).sum() / (is_found.sum() + is_true.sum()):.3f}")
    ends = zip(pairs.id_a.map(names).astype(str), pairs.id_b.map(names).astype(str), strict=True)
    is_named = is_true & [whole in own for own, whole in ends]
    merged = (part == host)[is_named].mean()
    report(f"{name}, merged parts that hold their place's name", f"{merged:.1%}", "under 10%", merged < 0.1)


def merges(options):
    """Writes 100 merges of each single list, drawn where the model was not trained, for someone to read."""
    for name, datum in LISTS.items() if options.data else ():
        folder, path = options.work / f"whole-{name}", options.data.absolute() / f"merchants/{name}.csv.gz"
        folder.mkdir(exist_ok=True)
        places = pd.read_csv(path, dtype={"phone": str})
        source = {column: column for column in places.columns} | {"path": path, "datum": datum}
        lake = sketchlake.open(write_config(folder, {"places": source}))
        lake.run("merchants", full=True)
        records, pairs = lake.table("merchant_records").to_pandas(), lake.table("merchant_pairs").to_pandas()
        records["lat"], records["lon"] = from_wgs84(records.lat.to_numpy(), records.lon.to_numpy(), datum)
        unseen = records[~is_for_training(records)][["id", "name", "address", "phone"]]
        pairs = pairs[pairs.decision == "match"][["id_a", "id_b", "score", "distance_m"]].sort_values(["id_a", "id_b"])
        drawn = pairs.merge(unseen.add_suffix("_a")).merge(unseen.add_suffix("_b"))
        drawn.sample(min(100, len(drawn)), random_state=1).to_csv(folder / "merges.csv", index=False)
        figure = f"{len(pairs)} merged pairs, the widest {pairs.distance_m.max():.0f} m; read {folder / 'merges.csv'}"
        report(name, figure)


def generated(options, records):
    folder = options.work / f"merchants-{records}"
    return write_config(folder, made_up(folder, records, seed=7))


def splink(folder, blocks):
    """The measured run of Splink, and its F1."""
    paths = [folder / f"{name}.parquet" for name in ("guide", "delivery", "splink")]
    peer = measure(sys.executable, HERE / "peer_merchants.py", *paths, blocks)
    truth, pairs = pd.read_csv(folder / "labels.csv"), pd.read_parquet(paths[-1])
    return peer, 2 * len(truth.merge(pairs)) / (len(truth) + len(pairs))


def speed(options):
    """Splink runs on one machine, so its rival is `sketchlake merchants` with its default engine."""
    for records in (int(3e5 * options.scale), int(3e6 * options.scale)):
        config = generated(options, records)
        folder = config.parent
        on_spark = from_nothing(by_spark_submit, config)
        ours = from_nothing(by_command, config)
        found = sketchlake.open(config).evaluate(folder / "labels.csv")
        figure = f"{ours.seconds:.1f} s, F1 {found['f1']:.3f}, {found['recall_any_route']:.2%} survive recall"
        report(f"{records:,} records", f"{figure}, {ours.total_mb} MB")
        report("  under spark-submit", f"{on_spark.seconds:.1f} s, largest worker {on_spark.worker_mb} MB")
        for blocks in ("narrow", "grids"):
            peer, f1 = splink(folder, blocks)
            ratio = peer.seconds / ours.seconds
            figure = f"{peer.seconds:.1f} s, F1 {f1:.3f}, {peer.total_mb} MB; {ratio:.2f}x"
            report(f"  Splink, {blocks}", figure, "1x at no lower F1", ratio >= 1 and found["f1"] >= f1)


def links(config):
    return DeltaTable(config.parent / "warehouse/merchant_links").to_pandas(engine="datafusion")


def seconds_to_copy(folder):
    """The time that PyArrow needs on all cores to read the sources and to rewrite each table that a day changes."""

    def copy(job):
        number, path = job
        rows = pq.read_table(path, use_threads=False)
        if "warehouse" in str(path):
            pq.write_table(rows, folder / f"copy-{number}", use_dictionary=False, compression="none")
            (folder / f"copy-{number}").unlink()

    tables = [path for path in (folder / "warehouse").glob("merchant*") if path.name != "merchant_history"]
    files = [*folder.glob("*.parquet"), *(file for path in tables for file in DeltaTable(path).file_uris())]
    started = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(copy, enumerate(files)))
    return time.perf_counter() - started


def two_days(whole):
    """Each source on two days, and the changed ids. A third of 1% each open, close, and get another name and phone."""
    rng = np.random.default_rng(1)
    first, second, touched = {}, {}, set()
    for name in ("guide", "delivery"):
        rows = pd.read_parquet(whole / f"{name}.parquet")
        fate = (rng.random(len(rows)) * 300).astype(int)
        first[name] = pa.Table.from_pandas(rows[fate != 0])
        rows.loc[fate == 2, ["name", "phone"]] = rows[["name", "phone"]][fate == 2].assign(
            name=rows.name + "新店", phone=None
        )
        second[name] = pa.Table.from_pandas(rows[fate != 1])
        touched |= set(rows.id[fate <= 2])
    return first, second, touched


def write_sources(folder, sources):
    for name, rows in sources.items():
        pq.write_table(rows, folder / f"{name}.parquet", row_group_size=1 << 17)


def daily(options):
    """The changes fall at random, so every area and every file has some."""
    first, second, touched = two_days(generated(options, int(3e6 * options.scale)).parent)
    folder = options.work / "daily"
    folder.mkdir(exist_ok=True)
    for name, run in (("under spark-submit", by_spark_submit), ("by the command", by_command)):
        start_up = from_nothing(run, generated(options, 200)).seconds
        write_sources(folder, first)
        config = write_config(folder, made_up(folder, 0, 0))
        full = from_nothing(run, config)
        before = links(config)
        write_sources(folder, second)
        warm(folder)
        day = run(config)
        share = (day.seconds - start_up) / (full.seconds - start_up)
        figure = f"{day.seconds:.1f} s against {full.seconds:.1f} s, {share:.2f} past a start-up of {start_up:.1f} s"
        report(f"a day with 1% changed, {name}", f"{figure}; {day.total_mb} MB", "0.25", share <= 0.25)
    copying = seconds_to_copy(folder)
    figure = f"{copying:.1f} s, {copying / (full.seconds - start_up):.2f}"
    report("  only to read the sources and copy the tables", figure)
    report_changed_ids(before, links(config), touched)


def report_changed_ids(before, after, touched):
    both = before.merge(after, on=["source", "id"], how="outer")
    moved = both.merchant_id_x != both.merchant_id_y
    sides = [
        both.groupby(f"merchant_id_{one}")[f"merchant_id_{other}"].transform("nunique", dropna=False)
        for one, other in ("xy", "yx")
    ]
    is_same_group = (sides[0] == 1) & (sides[1] == 1)
    is_untouched = ~both.merchant_id_x.isin(both.merchant_id_x[both.id.isin(touched)])
    changed = int((moved & is_untouched & is_same_group).sum())
    figure = f"{changed} records; {int((moved & is_untouched).sum()) - changed} more regrouped beside a changed rival"
    report("untouched merchants that changed their id", figure, "0", changed == 0)


def lookup(options):
    times = []
    for records in (int(3e5 * options.scale), int(3e6 * options.scale)):
        config = generated(options, records)
        full, lake, seconds = by_command(config, "--full").seconds, sketchlake.open(config), []
        for row in pd.read_parquet(config.parent / "guide.parquet").dropna().sample(301, random_state=1).itertuples():
            started = time.perf_counter()
            assert lake.lookup(row.name, row.address, row.phone, (row.lat, row.lon))
            seconds.append(time.perf_counter() - started)
        times.append(statistics.median(seconds[1:]))
        figure = f"{1000 * times[-1]:.1f} ms, {full / times[-1]:,.0f}x a full run; the first took {seconds[0]:.1f} s"
        report(f"lookup among {records:,}", figure, "1,000x", full / times[-1] >= 1000)
    report("its growth", f"{times[1] / times[0]:.2f}x", "under 2x", times[1] < 2 * times[0])


if __name__ == "__main__":
    main({"speed": speed, "daily": daily, "lookup": lookup, "quality": quality, "merges": merges}, __doc__)
