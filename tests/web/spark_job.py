"""Run by test_java_client.py: read text under the URI in argv[1], and write and read Parquet."""

import sys

from pyspark.sql import SparkSession

spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.ui.enabled", "false")
    .config("spark.driver.host", "127.0.0.1")
    .getOrCreate()
)
spark.read.text(f"{sys.argv[1]}/lines").write.parquet(f"{sys.argv[1]}/table")
print(spark.read.parquet(f"{sys.argv[1]}/table").count())
spark.stop()
