"""Opens a source without Spark, and checks that it has the columns that a job requests."""

import importlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from sketchlake.config import EventsConfig, LocatedConfig, SourceConfig
from sketchlake.databases.server import has_python_driver
from sketchlake.errors import Mistakes, UserError, suggestion
from sketchlake.file_formats import BY_NAME, DELTA, GEOPARQUET, PARQUET, Format
from sketchlake.formats.databases import DatabaseSource
from sketchlake.formats.frames import LocalFrameSource, SparkSource, is_spark_frame
from sketchlake.formats.jdbc import JdbcSource
from sketchlake.sources import points
from sketchlake.sources.columns import column_names, find_column, match_name
from sketchlake.sources.files import common_format, is_delta_table, list_files
from sketchlake.sources.ids import is_list_of_values, is_single_value
from sketchlake.sources.lookups import JoinedTime, LookedUp, LookupTable
from sketchlake.sources.points import PointColumns
from sketchlake.sources.source import Derivation, Request, Source, reading
from sketchlake.sources.steps import Plan, SparkTyper
from sketchlake.sql.conditions import Condition
from sketchlake.sql.evaluator import Clock
from sketchlake.sql.types import sql_type
from sketchlake.sql.values import NeedsSpark


def open_source(section: str, config: SourceConfig, request: Request) -> Source:
    """Open a source, or raise Mistakes with every wrong column and expression.

    `section` is the name of the config's section, for use in messages.
    """
    problems: list[str] = []

    def parsed(what: str, expressions: Mapping[str, Condition]) -> dict[str, Condition]:
        found = {}
        for name, expression in expressions.items():
            try:
                expression.parse()
                found[name] = expression
            except UserError as error:
                problems.append(f"{section}, {what}{name}: {error}")
        return found

    computed: dict[str, Condition | Derivation] = {name: Condition("NULL") for name in config.columns}
    computed |= parsed("column ", {name: Condition(text) for name, text in config.columns.items()})
    for name, derivation in _derivations(config) if isinstance(config, EventsConfig) else []:
        if match_name(name, computed):
            problems.append(f'{section}: two columns are named {name!r}. Rename one: keep = {{ other = "{name}" }}')
        computed[name] = derivation
    where = parsed("", {"where": Condition(config.where)} if config.where else {}).get("where")
    request = replace(request, conditions=parsed("rule ", request.conditions), computed=computed, where=where)
    try:
        request.computed_for(computed)
    except UserError as error:
        raise Mistakes([*problems, f"{section}: {error}"]) from None
    try:
        source = _open(config, request)
    except UserError as error:
        raise Mistakes([*problems, f"{section}{'.path' if config.path else ''}: {error}"]) from None
    try:
        _prepare_derivations(section, source)
    except UserError as error:
        raise Mistakes([*problems, *error.problems, *_column_problems(source, source.schemas())]) from None
    try:
        source.plan = check_columns(source, source.schemas())
    except NeedsSpark as reason:
        source.sql_for_spark = str(reason)
    except UserError as error:
        problems += [f"{section}: {problem}" for problem in error.problems]
    if problems:
        raise Mistakes(problems)
    return source


def _derivations(config: EventsConfig) -> list[tuple[str, Derivation]]:
    tables = [LookupTable(name, lookup) for name, lookup in config.lookups.items()]
    made: list[tuple[str, Derivation]] = [
        (name, LookedUp(table, name)) for table in tables for name in table.config.keep
    ]
    if isinstance(config.time, list):
        made.append((str(config.time_column), JoinedTime(config.time[0], config.time[1])))
    return made


def _prepare_derivations(section: str, source: Source) -> None:
    """Read the lookups that the request uses, except those that only Spark reads."""
    request = source.request
    tables = {}
    for derivation in map(request.computed.get, request.computed_for(request.used_columns)):
        if isinstance(derivation, JoinedTime):
            derivation.is_utc = source.has_utc_times
        elif isinstance(derivation, LookedUp):
            tables[derivation.table.name] = derivation.table
    for name, table in tables.items():
        table.are_events_untyped = source.untyped
        wanted = Request(list(table.config.on.values()), list(table.config.keep.values()), allows_label_lists=True)
        rows = open_source(f"{section}.lookups.{name}", table.config, wanted)
        if rows.workload.needs_spark:
            source.lookups_for_spark.append((table, rows))
        else:
            table.fill(rows.local_batches(), rows.untyped)


def check_columns(source: Source, schemas: dict[pa.Schema, str], in_spark: SparkTyper | None = None) -> Plan:
    """Check the columns, and return the source's plan. Without `in_spark`, this may raise NeedsSpark."""
    request = source.request
    if problems := _column_problems(source, schemas):
        raise Mistakes(problems)
    plan = Plan.of(request, _clock(source.config))
    if plan.steps and (schemas or in_spark):
        found = [_stored_types(schema, request.stored_columns) for schema in schemas]
        common = {name: common_type([own[name] for own in found if name in own]) for name in request.stored_columns}
        for types in [*found, common]:
            plan.check(request, common | types, in_spark)
    return plan


def _clock(config: SourceConfig) -> Clock:
    if not isinstance(config, EventsConfig):
        return Clock(config.zone)
    names = config.time if isinstance(config.time, list) else filter(None, [config.time])
    return Clock(config.zone, config.date_order, tuple(names))


def _stored_types(schema: pa.Schema, names: list[str]) -> dict[str, pa.DataType]:
    return {name: sql_type(column.value_type) for name in names if (column := find_column(schema, name))}


def common_type(kinds: list[pa.DataType]) -> pa.DataType:
    """Return one type for a column whose type differs between files. Text is used if no other type fits."""
    try:
        schemas = [pa.schema({"column": kind}) for kind in [pa.null(), *kinds]]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type if kinds else pa.string()
    except pa.ArrowException:
        return pa.string()


def schemas_of(config: SourceConfig, sought: list[str]) -> dict[pa.Schema, str]:
    """Return the schemas of an input. The `sought` columns may be missing. They only help to find the header."""
    return _open(config, Request([], sought)).schemas()


def present_columns(config: SourceConfig, names: list[str]) -> set[str]:
    """Return the names that are columns of the input.

    If the input cannot be opened, the result is empty. `open_source` reports that error later.
    """
    with suppress(UserError):
        schemas = schemas_of(config, [*names, *points.NAMES])
        return {
            name
            for name in [*names, *points.NAMES]
            if name in config.columns or any(find_column(schema, name) for schema in schemas)
        }
    return set()


def open_located(
    section: str, config: LocatedConfig, request: Request, guesses: bool = False
) -> tuple[Source, PointColumns | None]:
    """Open a source that may have coordinates. With `guesses`, their columns are also found by common names."""
    present = present_columns(config, [*request.columns, *filter(None, [config.lat, config.lon])])
    point = PointColumns.choose(section, config, present, guesses)
    required = [*request.required, *(point.names if point else [])]
    return open_source(section, config, replace(request, required=required)), point


def _open(config: SourceConfig, request: Request) -> Source:
    if (frame := config.given.frame) is not None:
        return (SparkSource if is_spark_frame(frame) else LocalFrameSource)(config, request, [])
    if not config.path:
        if config.table:
            return SparkSource(config, request, [])
        raise UserError(
            "it has no `path`. Add one, or a `table` of Spark's catalog, or give `lake.run` a frame for it."
        )
    if has_python_driver(config.path):
        return DatabaseSource(config, request, [])
    if config.path.startswith("jdbc:"):
        return JdbcSource(config, request, [])
    with reading(config.path):
        if config.format == DELTA.name or is_delta_table(config.path):
            return _reader_of(DELTA)(config, request, [])
        files = list_files(config.path)
        kind = BY_NAME[config.format] if config.format else common_format(files, config.scope)
    if kind.scope not in ("all", config.scope):
        users = "articles" if kind.scope == "articles" else "places and merchants"
        raise UserError(f"{config.path} has the format {kind.name}, which only {users} are read from.")
    if window := request.window:
        # Parquet's statistics show cheaply whether a much later folder holds late events.
        files = [file for file in files if not window.follows(file) and (kind == PARQUET or not window.precedes(file))]
    return _reader_of(GEOPARQUET if kind == PARQUET and config.scope == "located" else kind)(config, request, files)


def _reader_of(kind: Format) -> type[Source]:
    module, _, name = kind.reader.partition(".")
    return getattr(importlib.import_module(f"sketchlake.formats.{module}"), name)


def _column_problems(source: Source, schemas: dict[pa.Schema, str]) -> list[str]:
    request = source.request
    known = list(dict.fromkeys(name for schema in schemas for name in column_names(schema)))
    problems = [
        f"the input has a column {name!r} already. Give the computed or kept one another name."
        for name in request.computed
        if any(find_column(schema, name) for schema in schemas)
    ]
    for name in request.stored_columns:
        found = {place: find_column(schema, name) for schema, place in schemas.items()}
        lacking = [place for place, column in found.items() if column is None]
        types = [column.value_type for column in found.values() if column]
        if lacking and not types:
            if not (name in request.carried or source.may_have(name) or _is_on_other_days(source, name)):
                problems.append(f"the input has no column {name!r}. {suggestion(name, known)}")
        elif lacking and name in request.required:
            problems.append(f"{lacking[0]} has no column {name!r}. Fix it, or leave it out of `path`.")
        elif name in request.lists:
            if unfit := [kind for kind in types if not is_list_of_values(kind)]:
                problems.append(f"column {name!r} is a {unfit[0]}. Name an array of single values.")
        elif name in request.required + request.labels:
            fit = [kind for kind in types if request.may_be_list(name) and is_list_of_values(kind)]
            if unfit := [kind for kind in types if not is_single_value(kind) and kind not in fit]:
                problems.append(f"column {name!r} is a {unfit[0]}. Name a column of single values, or a field in it.")
    return problems


def _is_on_other_days(source: Source, name: str) -> bool:
    """A column that was added to the log later is null on the days before."""
    if source.request.window is None or name in source.request.required:
        return False
    with suppress(UserError):
        whole = _open(source.config, replace(source.request, window=None))
        return any(find_column(schema, name) for schema in whole.schemas())
    return False
