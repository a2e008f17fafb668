"""Hands a list of files to one of Spark's readers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sketchlake import storage
from sketchlake.sources.columns import match_name
from sketchlake.sources.files import InputFile, base_folder
from sketchlake.sources.source import FILE, Source

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, DataFrameReader


def load_files(reader: DataFrameReader, files: list[InputFile], source: Source) -> DataFrame:
    keys = {key for file in files for key in file.partitions}
    if any(match_name(name, keys) for name in source.request.stored_columns):
        reader = reader.option("basePath", storage.spark_path(base_folder(source.config.path)))
    frame = reader.load([storage.spark_pattern(file.location) for file in files])
    return frame.selectExpr("*", f"_metadata.file_path AS {FILE}")
