"""Checks the `[articles]` source, without Spark."""

from collections.abc import Sequence

import pyarrow as pa

from sketchlake.config import ArticlesConfig
from sketchlake.formats.json_lines import JsonSource
from sketchlake.formats.json_reader import WHOLE_RECORD
from sketchlake.sources.columns import match_name
from sketchlake.sources.opening import common_type, open_source
from sketchlake.sources.source import Request, Source


def open_articles(config: ArticlesConfig, carried: Sequence[str] = ()) -> Source:
    lists = list(filter(None, [config.tokens, config.embedding]))
    columns = [config.id, *(config.text or []), *lists, *filter(None, [config.prefer])]
    return open_source("articles", config, Request(columns, has_prose=True, lists=lists, carried=list(carried)))


def open_with_every_column(config: ArticlesConfig, is_for_json: bool) -> tuple[Source, pa.Schema]:
    """The schema has every column of every file. Each column gets a type that can hold its values from all files."""
    source = open_articles(config)
    if is_for_json and isinstance(source, JsonSource) and not source.sql_for_spark:  # so that numbers stay numbers
        return open_articles(config, [WHOLE_RECORD]), pa.schema({WHOLE_RECORD: pa.string()})
    types: dict[str, list[pa.DataType]] = {}
    for field in (field for schema in source.schemas() for field in schema):
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        types.setdefault(match_name(field.name, types) or field.name, []).append(kind)
    common = {name: common_type(kinds) for name, kinds in types.items()}
    schema = pa.schema({name: pa.string() if pa.types.is_null(kind) else kind for name, kind in common.items()})
    return open_articles(config, schema.names), schema
