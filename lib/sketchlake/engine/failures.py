"""Turns the failures of an engine into UserError, if a task raised one or if the user can fix the cause."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from sketchlake.errors import Mistakes, UserError


@contextmanager
def as_user_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The classes differ between versions, and between the classic client and that of Spark Connect.
        if type(error).__module__.partition(".")[0] not in ("pyspark", "py4j"):
            raise
        if ours := re.search(r'sketchlake\.errors\.UserError: (\[".*"])', str(error)):
            raise Mistakes(json.loads(ours[1])) from None
        if cause := _fixable_cause(str(error)):
            raise UserError(cause) from None
        raise


def _fixable_cause(failure: str) -> str | None:
    if "No space left on device" in failure:
        return "A disk of Spark's is full, and no table was changed. Free some space, or set `spark.local.dir`."
    if "fs.s3a.S3AFileSystem not found" in failure:
        return (
            "Spark needs its S3 jars for this input. Add --packages org.apache.hadoop:hadoop-aws:VERSION to "
            "spark-submit, with the version of Spark's Hadoop: 3.5.0 for Spark 4.2."
        )
    if re.search(r"Failed to find (the )?data source: delta", failure):
        return "This input needs Spark's own reader of Delta tables, and the session has no Delta. Add its jars."
    if "No module named 'sketchlake'" in failure:
        return "The executors' Python has no sketchlake. Ship the environment with --archives, or set PYSPARK_PYTHON."
    if unreadable := re.search(r"\[FAILED_READ_FILE[\w.]*] (.+?) *SQLSTATE", failure):
        return f"{unreadable[1]} Repair or remove the file."
    if unknown := re.search(r"\[PARQUET_TYPE_\w+] (.+?) *SQLSTATE", failure):
        return f"Rules need Spark to read the files, and it cannot: {unknown[1]} Save that column as text."
    # SQL states of class 22 and P0001 mean bad data. Only a user's rule or computed column can meet bad data in Spark.
    if in_rule := re.search(r"\[[A-Z_.]+] (.+?) *SQLSTATE: (?:22|P0001)", failure):
        return f"A rule or a computed column failed on a row: {in_rule[1]}"
    return None
