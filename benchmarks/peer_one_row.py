"""The least that a PySpark job with Delta can do: write one row to OUT."""

import sys

from pyspark.sql import SparkSession

SparkSession.builder.getOrCreate().range(1).write.format("delta").mode("overwrite").save(sys.argv[1])
