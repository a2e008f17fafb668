"""The peer of `sketch` on a vendor's log: Spark SQL, tuned, with the shaping of the example config, written to Delta.

Usage: spark-submit peer_real_logs.py segment|ga4 FORMAT INPUT OUTPUT
"""

import sys

from pyspark.sql import SparkSession

# A declared schema of only the fields in use spares the peer a pass over JSON, and the parsing of the other fields.
JSON_SCHEMAS = {
    "segment": """type string, timestamp timestamp, anonymousId string, userId string, event string,
        context struct<page: struct<url: string>>""",
    "ga4": """event_timestamp string, event_name string, user_pseudo_id string,
        event_params array<struct<key: string, value: struct<string_value: string>>>,
        geo struct<country: string>, device struct<category: string>""",
}
SHAPED = {
    "segment": """
        SELECT to_date(timestamp) AS day, coalesce(nullif(userId, ''), anonymousId) AS uid,
               try_parse_url(context.page.url, 'HOST') AS site,
               if(event = 'Order Completed', 'buyers', NULL) AS segment
        FROM events WHERE type IN ('page', 'track')""",
    "ga4": """
        SELECT to_date(timestamp_micros(CAST(event_timestamp AS BIGINT))) AS day, user_pseudo_id AS uid,
               try_parse_url(get(filter(event_params, p -> p.key = 'page_location'), 0).value.string_value, 'HOST')
                   AS site,
               geo.country AS country, device.category AS device,
               if(event_name = 'purchase', 'buyers', NULL) AS segment
        FROM events WHERE event_name IN ('page_view', 'purchase')""",
}

vendor, source_format, source, output = sys.argv[1:]
spark = (
    SparkSession.builder.config("spark.sql.objectHashAggregate.sortBased.fallbackThreshold", 20_000)
    .config("spark.sql.shuffle.partitions", 8)
    .getOrCreate()
)
reader = spark.read.format(source_format)
(reader.schema(JSON_SCHEMAS[vendor]) if source_format == "json" else reader).load(source).createTempView("events")
shaped = spark.sql(SHAPED[vendor])
shaped.createTempView("shaped")
dimensions = shaped.columns[2:]
pairs = ", ".join(f"'{name}', {name}" for name in dimensions)
spark.sql(f"""
    SELECT day, dimension, value, count(*) AS events,
           hll_sketch_agg(uid, 12) AS hll, theta_sketch_agg(uid, 12) AS theta
    FROM (SELECT day, uid, stack({len(dimensions) + 1}, 'all', 'all', {pairs}) AS (dimension, value) FROM shaped)
    WHERE value IS NOT NULL
    GROUP BY day, dimension, value
""").write.format("delta").mode("overwrite").save(output)
