"""The peers of `articles`. Each reads the Parquet files, and writes its result as Parquet.

Usage: python peer_articles.py daft|rensa|tfidf INPUT OUTPUT [Chinese|Japanese],
or spark-submit peer_articles.py mllib INPUT OUTPUT
"""

import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

THRESHOLD = 0.8
BANDS = 14  # The peers use the same bands as `articles`, so they promise the same recall.
ROWS = 5
_UNSPACED = ("Chinese", "Japanese")
_FORKED = {}  # what the worker processes inherit, so that no text is pickled


def shingles(text):
    words = text.lower().split()
    return list(map(" ".join, zip(words, words[1:], words[2:], words[3:], words[4:], strict=False)))


def character_shingles(text):
    return [text[start : start + 5] for start in range(len(text) - 4)]


def band_keys(minima):
    """For each band, a 64-bit key for each article."""
    factors = np.random.default_rng(0).integers(1 << 63, size=ROWS, dtype=np.uint64) * 2 + 1
    return np.einsum("abr,r->ba", minima.reshape(-1, BANDS, ROWS), factors)


def candidates(keys):
    """The pairs of rows that share a band. A row's number replaces the low bits of its key, so one sort is enough."""
    count = sum(batch.shape[1] for batch in keys)
    bits = np.uint64(count.bit_length())
    rows = np.arange(count, dtype=np.uint64)
    row_mask = (np.uint64(1) << bits) - np.uint64(1)

    def pairs_of(band):
        entries = np.concatenate([batch[band] for batch in keys]) & ~row_mask | rows
        entries.sort()
        firsts = np.flatnonzero(entries[1:] ^ entries[:-1] <= row_mask)
        pairs = [rows[:0]]
        while len(firsts):
            distance = len(pairs)
            pairs.append((entries[firsts] & row_mask) << bits | entries[firsts + distance] & row_mask)
            firsts = firsts[firsts + distance + 1 < count]
            firsts = firsts[entries[firsts] ^ entries[firsts + distance + 1] <= row_mask]
        return np.concatenate(pairs)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        pairs = np.sort(np.concatenate(list(threads.map(pairs_of, range(BANDS)))))
    pairs = pairs[np.diff(pairs, prepend=np.uint64(0)) != 0]
    return pairs >> bits, pairs & row_mask


def daft(source, output, language=None):
    """Daft's MinHash, with the bands in NumPy. It checks no candidate, and does not fold case or punctuation."""
    os.environ |= {"DO_NOT_TRACK": "1", "DAFT_PROGRESS_BAR": "0"}
    import daft

    daft.set_execution_config(default_morsel_size=2048)  # Small batches stay in the processor's cache.
    text = daft.col("text")
    if language in _UNSPACED:  # Daft splits a text at its spaces.
        text = daft.functions.replace(text, "", " ")
    minima = text.minhash(num_hashes=BANDS * ROWS, ngram_size=5, seed=1, hash_function="xxhash")
    ids = []
    keys = []
    for batch in daft.read_parquet(f"{source}/*.parquet").select("id", minima.alias("minima")).to_arrow_iter():
        ids.append(batch["id"])
        keys.append(band_keys(np.from_dlpack(batch["minima"].flatten())))
    a, b = candidates(keys)
    ids = pa.concat_arrays(ids)
    pq.write_table(pa.table({"id_a": ids.take(a), "id_b": ids.take(b)}), output)


def rensa(source, output, language=None):
    """rensa's MinHash in a process for each core, with the bands in NumPy. It checks every candidate."""
    table = pq.read_table(source, columns=["id", "text"])
    _FORKED.update(texts=table["text"], cut=character_shingles if language in _UNSPACED else shingles)
    with multiprocessing.get_context("fork").Pool() as pool:
        a, b = candidates(pool.map(_rensa_keys, range(0, len(table), 2048), chunksize=1))
        jaccard = np.array(pool.starmap(_jaccard, zip(a.tolist(), b.tolist(), strict=True)))
    pairs = pa.table({"id_a": table["id"].take(a), "id_b": table["id"].take(b), "jaccard": jaccard})
    pq.write_table(pairs.filter(jaccard >= THRESHOLD), output)


def _rensa_keys(first):
    from rensa import RMinHash

    texts = _FORKED["texts"][first : first + 2048].to_pylist()
    minima = []
    for start in range(0, len(texts), 32):  # Small batches keep the shingles in the processor's cache.
        sets = list(map(_FORKED["cut"], texts[start : start + 32]))
        minima += RMinHash.digests_from_token_sets(sets, BANDS * ROWS, 1)
    return band_keys(np.array(minima, np.uint32))


def _jaccard(*rows):
    first, second = (set(_FORKED["cut"](_FORKED["texts"][row].as_py())) for row in rows)
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared)


def mllib(source, output):
    from pyspark.ml.feature import HashingTF, MinHashLSH, NGram, Tokenizer
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 16).getOrCreate()
    words = Tokenizer(inputCol="text", outputCol="words").transform(spark.read.parquet(source))
    grams = NGram(n=5, inputCol="words", outputCol="grams").transform(words)
    sets = HashingTF(inputCol="grams", outputCol="set", numFeatures=1 << 30, binary=True).transform(grams)
    model = MinHashLSH(inputCol="set", outputCol="hashes", numHashTables=3, seed=1).fit(sets)
    signed = model.transform(sets.select("id", "set")).cache()
    pairs = model.approxSimilarityJoin(signed, signed, 1 - THRESHOLD + 1e-9).where("datasetA.id < datasetB.id")
    pairs.selectExpr("datasetA.id AS id_a", "datasetB.id AS id_b").write.mode("overwrite").parquet(output)


def tfidf(source, output, language=None):
    """Without the words of over 5% of the articles, which makes it many times faster."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sparse_dot_topn import sp_matmul_topn

    table = pq.read_table(source, columns=["id", "text"])
    terms = {"analyzer": "char", "ngram_range": (2, 2)} if language == "Japanese" else {}
    if language == "Chinese":
        import jieba

        terms = {"analyzer": lambda text: jieba.lcut(text, HMM=False)}
    vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=2, max_df=0.05, dtype=np.float32, **terms)
    vectors = vectorizer.fit_transform(table["text"].to_pylist())
    best = sp_matmul_topn(vectors, vectors.T.tocsr(), top_n=11, sort=True, n_threads=os.cpu_count())
    related = pa.ListArray.from_arrays(best.indptr, table["id"].combine_chunks().take(best.indices))
    pq.write_table(pa.table({"id": table["id"], "related": related}), output)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
