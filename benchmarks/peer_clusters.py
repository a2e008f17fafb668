"""MLlib's TF-IDF and KMeans, told how many clusters there are: LOG OUT CLUSTERS."""

import sys

from pyspark.ml import Pipeline
from pyspark.ml.clustering import KMeans
from pyspark.ml.feature import IDF, CountVectorizer, Normalizer
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

log, out, clusters = sys.argv[1:]
spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 4).getOrCreate()
users = spark.read.parquet(log).groupBy("uid").agg(F.collect_set("site").alias("sites")).cache()
stages = [
    CountVectorizer(inputCol="sites", outputCol="counts"),
    IDF(inputCol="counts", outputCol="weights"),
    Normalizer(inputCol="weights", outputCol="features"),
    KMeans(k=int(clusters), seed=1),
]
assigned = Pipeline(stages=stages).fit(users).transform(users)
assigned.select(F.col("uid").alias("user"), F.col("prediction").alias("cluster")).write.format("delta").save(out)
