"""The peer of `sketch`: Spark SQL's own sketch aggregates, tuned, written to Delta.

Usage: spark-submit peer_sketch.py FORMAT INPUT OUTPUT DIMENSION...
"""

import sys

from pyspark.sql import SparkSession

source_format, source, output, *dimensions = sys.argv[1:]
spark = (
    SparkSession.builder.config("spark.sql.objectHashAggregate.sortBased.fallbackThreshold", 20_000)
    .config("spark.sql.shuffle.partitions", 8)
    .getOrCreate()
)
reader = spark.read.format(source_format).option("header", True)
if source_format in ("json", "csv"):  # a declared schema spares the peer a pass over the input
    reader = reader.schema(", ".join(["uid string", "ts timestamp", *(f"{d} string" for d in dimensions)]))
reader.load(source).createTempView("events")
pairs = ", ".join(f"'{name}', {name}" for name in dimensions)
spark.sql(f"""
    SELECT day, dimension, value, count(*) AS events,
           hll_sketch_agg(uid, 12) AS hll, theta_sketch_agg(uid, 12) AS theta
    FROM (SELECT to_date(ts) AS day, uid,
                 stack({len(dimensions) + 1}, 'all', 'all', {pairs}) AS (dimension, value)
          FROM events)
    GROUP BY day, dimension, value
""").write.format("delta").mode("overwrite").save(output)
