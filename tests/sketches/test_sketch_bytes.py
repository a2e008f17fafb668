"""The kernels against the libraries whose formats they write."""

import datasketches
import mmh3
import numpy as np
import pyarrow as pa
import pytest

from sketching import sketch_day
from sketchlake.arrays.murmur import hash_ids
from sketchlake.audiences.expression import ALL, Term
from sketchlake.sketches import formats
from sketchlake.sketches.estimate import FULL_THETA, Sample
from sketchlake.sketches.formats import read_samples
from sketchlake.sketches.samples import Samples, Sizes

SMALL = Sizes(12, 256, 4096)


def ids_of(count, prefix="用户"):
    return [f"{prefix}{number}" for number in range(count)]


def theta_hash(text):
    return mmh3.hash64(text.encode(), 9001, signed=False)[0] >> 1


def registers(*sketches):
    """Through a union with a dense sketch, which makes the library expand coupons."""
    union = datasketches.hll_union(14)
    union.update(datasketches.hll_sketch(14, datasketches.HLL_8, True))
    for sketch in sketches:
        union.update(sketch)
    result = union.get_result(datasketches.HLL_8).serialize_updatable()
    return result[40:] if len(result) == 40 + 2**14 and result[7] & 3 == 2 else result[8:]


def test_hashes_equal_murmur3_at_every_length_and_offset():
    rng = np.random.default_rng(0)
    ids = ["".join(rng.choice(list("ab0-é語🙂"), length)) for length in range(1, 70) for _ in range(3)]
    for array in (pa.array(ids), pa.array(["x", *ids], pa.large_string())[1:]):
        hashes, ranks = hash_ids(array, np.arange(len(ids)))
        expected = [mmh3.hash64(text.encode(), 9001, signed=False) for text in ids]
        assert hashes.tolist() == [low for low, _ in expected]
        assert ranks.tolist() == [65 - high.bit_length() for _, high in expected]


@pytest.mark.parametrize("count", [1, 2, 7, 8, 9, 24, 25, 255, 256, 1536, 1537, 2048, 2049, 70_000])
def test_sketches_equal_the_librarys(count):
    ids = ids_of(count)
    row = sketch_day(ids + ids[::2])[ALL]
    hll, theta = datasketches.hll_sketch(14), datasketches.update_theta_sketch(17)
    for text in ids:
        hll.update(text)
        theta.update(text)
    assert row["theta"] == theta.compact().serialize(compress=True)
    ours = datasketches.hll_sketch.deserialize(row["hll"])
    assert registers(ours) == registers(hll) or ours.get_estimate() == hll.get_estimate()
    assert ours.get_lower_bound(3) <= count <= ours.get_upper_bound(3)
    more = datasketches.hll_sketch(14)
    for text in ids_of(5000, "other"):
        more.update(text)
    assert registers(more, ours) == registers(more, hll)
    assert (row["users"], row["events"]) == (count, count + len(ids[::2]))


def test_registers_too_high_for_four_bits_survive():
    values = np.random.default_rng(1).integers(3, 12, 2**14).astype(np.uint8)
    values[[0, 77, 5001, 16383]] = 18, 17, 40, 63
    one = np.array([2], np.uint64)
    samples = Samples(np.array([0, 1]), one, one.astype(np.uint8), one, np.array([1]), np.stack([values] * 2))
    stored = formats.serialize(samples)[0][0].as_py()
    assert registers(datasketches.hll_sketch.deserialize(stored)) == values.tobytes()


def test_theta_keeps_the_smallest_hashes_and_all_under_the_days_cutoff():
    ids = ids_of(60_000)
    sites = ["tiny" if n < 100 else "small" if n < 1100 else "large" for n in range(len(ids))]
    rows = sketch_day(ids, {"site": sites}, SMALL)
    cutoff = Sample.read(rows[ALL]["theta"]).theta
    assert cutoff / FULL_THETA == pytest.approx(4096 / 60_000, rel=0.1)
    for site in ("tiny", "small", "large"):
        hashes = sorted(theta_hash(text) for text, other in zip(ids, sites, strict=True) if other == site)
        sample = Sample.read(rows[Term("site", site)]["theta"])
        assert sample.theta == (max(cutoff, hashes[256]) if len(hashes) > 256 else FULL_THETA)
        assert sample.hashes.tolist() == [value for value in hashes if value < sample.theta]


@pytest.mark.parametrize("seed", range(4))
def test_any_split_and_order_gives_the_same_bytes(seed):
    rng = np.random.default_rng(seed)
    count = [3000, 40_000, 200_000, 700_000][seed]
    ids = rng.zipf(1.05, count) % (count // 2)
    columns = {"site": rng.zipf(1.3, count) % 500, "device": pa.array(rng.integers(3, size=count), mask=ids % 5 == 0)}
    whole = sketch_day(ids, columns, SMALL)
    tasks = np.split(rng.permutation(count), np.sort(rng.integers(count, size=6)))
    assert sketch_day(ids, columns, SMALL, tasks, merge_rows=int(rng.integers(2, 40))) == whole
    assert whole[Term("site", "1")]["events"] == (columns["site"] == 1).sum()


def read_minhash(stored):
    filled = len(stored) // 5
    return dict(zip(stored[:filled], np.frombuffer(stored[filled:], "<f4").tolist(), strict=True))


@pytest.mark.parametrize("count", [1, 40, 20_000])
def test_minhash_holds_each_bins_smallest_hash(count):
    ids = ids_of(count)
    expected = {value % 256: float(np.float32(value / 2**63)) for value in sorted(map(theta_hash, ids), reverse=True)}
    assert read_minhash(sketch_day(ids)[ALL]["minhash"]) == expected


def test_minhash_merges_by_minimum_and_estimates_jaccard():
    ids = ids_of(9000)
    first, second, both = (read_minhash(sketch_day(part)[ALL]["minhash"]) for part in (ids[:6000], ids[3000:], ids))
    assert {number: min(first[number], second[number]) for number in range(256)} == both
    agreement = np.mean([first[number] == second[number] for number in range(256)])
    assert agreement == pytest.approx(1 / 3, abs=3 * (2 / 9 / 256) ** 0.5)


@pytest.mark.parametrize("limit", [2**63 - 1, 2**60])
def test_many_samples_are_read_as_the_library_reads_each(limit):
    rng = np.random.default_rng(0)
    rows = sketch_day(np.arange(60_000), {"site": rng.zipf(1.4, 60_000) % 5000}, SMALL).values()
    offsets, hashes, thetas = read_samples(pa.array([b"", *(row["theta"] for row in rows)])[1:], limit)
    expected = [Sample.read(row["theta"]) for row in rows]
    assert {1, 2} < {len(sample.hashes) for sample in expected}
    assert thetas.tolist() == [sample.theta for sample in expected]
    assert [own.tolist() for own in np.split(hashes, offsets[1:-1])] == [
        each.under(limit).tolist() for each in expected
    ]
