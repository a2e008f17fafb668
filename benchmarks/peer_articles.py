"""The peers of `articles`. Each reads the Parquet files, and writes its result as Parquet.

Usage: python peer_articles.py rensa|tfidf INPUT OUTPUT [Chinese|Japanese],
or spark-submit peer_articles.py mllib INPUT OUTPUT
"""

import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

THRESHOLD = 0.8


def shingles(text):
    words = text.lower().split()
    return list(map(" ".join, zip(words, words[1:], words[2:], words[3:], words[4:], strict=False)))


def character_shingles(text):
    return [text[start : start + 5] for start in range(len(text) - 4)]


def rensa(source, output, language=None):
    """21 bands of 6, with each candidate checked."""
    from rensa import RMinHash, RMinHashLSH

    cut = character_shingles if language in ("Chinese", "Japanese") else shingles
    table = pq.read_table(source, columns=["id", "text"])
    ids, texts = table["id"].to_pylist(), table["text"].to_pylist()
    index, signatures = RMinHashLSH(THRESHOLD, 126, 21), []
    for start in range(0, len(texts), 32):  # small batches keep the shingles in cache
        signatures += RMinHash.from_token_sets(list(map(cut, texts[start : start + 32])), 126, 1)
    index.insert_many(signatures)
    pairs = []
    for a, candidates in enumerate(index.query_all(signatures)):
        for b in candidates:
            if b > a:
                first, second = set(cut(texts[a])), set(cut(texts[b]))
                shared = len(first & second)
                if (jaccard := shared / (len(first) + len(second) - shared)) >= THRESHOLD:
                    pairs.append({"id_a": ids[a], "id_b": ids[b], "jaccard": jaccard})
    pq.write_table(pa.Table.from_pylist(pairs), output)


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
