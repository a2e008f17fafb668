"""Records how the config defined each dimension and rule, so that sketches of different definitions are never merged.

Each day stores its definitions as they were written in the config. Two definitions are the same if their fingerprints
are equal. A fingerprint is made from the parsed SQL, so it ignores spacing and similar details. Fingerprints are not
stored, so a new version of the parser cannot make stored days look changed. Equal texts are not parsed at all, which
lets `count` start quickly.
"""

import functools
import hashlib
import json
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.audiences.expression import ALL, RULES, Term
from sketchlake.audiences.store import full_names
from sketchlake.config import Config, EventsConfig
from sketchlake.errors import Mistakes, UserError, suggestion
from sketchlake.sources.columns import fold

EVERYONE = ALL.defined_by

Definition = str  # A JSON text. Table format 1 stored a hash instead.


def of_everyone(config: Config) -> Definition | None:
    """Return the definition of `all`: the settings that decide which events count, for which user and on which day."""
    return _encoded(_shared_settings(config.events, config.timezone)) if config.events else None


def configured(config: Config) -> dict[str, Definition]:
    """Return the definition of each dimension and rule, by `Term.defined_by`. Each includes the definition of `all`."""
    if (events := config.events) is None:
        return {}
    own: dict[str, dict[str, Any]] = {
        name: {"column": column, "fold": name in events.fold} for name, column in events.dimensions.items()
    }
    own |= {Term(RULES, name).defined_by: {"rule": sql} for name, sql in events.segments.items()}
    return {name: _encoded(parts | _shared_settings(events, config.timezone)) for name, parts in own.items()}


def _shared_settings(events: EventsConfig, zone: str) -> dict[str, Any]:
    # The ignored ids are hashed, because one of them may identify a person.
    ignored = hashlib.sha256(json.dumps(sorted(set(events.ignore_users))).encode()).hexdigest()[:16]
    parts = {
        "user": events.user,
        "time": [events.time] if isinstance(events.time, str) else events.time,
        "timezone": zone,
        "where": events.where,
        "ignore_users": ignored if events.ignore_users else None,
        "columns": events.columns,
        # The rows of a lookup table may change every day, so only its join is part of the definition.
        "lookups": {name: [lookup.on, own] for lookup in events.lookups.values() for name, own in lookup.keep.items()},
    }
    return {key: value for key, value in parts.items() if value}


def _encoded(parts: dict[str, Any]) -> Definition:
    return json.dumps(parts, ensure_ascii=False, separators=(",", ":"))


def is_parsable(definition: Definition) -> bool:
    return definition.startswith("{")


def everyone_of(definition: Definition) -> Definition:
    """Extract the definition of `all` from the definition of a dimension or a rule."""
    return _encoded(
        {key: value for key, value in json.loads(definition).items() if key not in ("column", "fold", "rule")}
    )


def are_same(one: Definition | None, other: Definition | None) -> bool:
    if one == other:
        return True
    if one is None or other is None or not (is_parsable(one) and is_parsable(other)):
        return False
    return fingerprint(one) == fingerprint(other)


@functools.lru_cache(4096)
def fingerprint(definition: Definition) -> dict[str, object]:
    """Return a form of the definition that can be compared.

    SQL is replaced by its syntax tree, and each computed column by its expression. Unused columns are dropped.
    """
    parts = json.loads(definition)
    canonical = _CanonicalForm(parts.pop("columns", {}), parts.pop("lookups", {}))
    parts |= {key: list(map(canonical.of_column, parts[key])) for key in ("user", "time") if key in parts}
    parts |= {key: canonical.of_sql(parts[key]) for key in ("where", "rule") if key in parts}
    return parts | ({"column": canonical.of_column(parts["column"])} if "column" in parts else {})


class _CanonicalForm:
    """Turns a column name or a SQL text into nested lists and dicts that do not depend on how it was written."""

    def __init__(self, columns: dict[str, str], lookups: dict[str, tuple[dict[str, str], str]]) -> None:
        self._columns = {fold(name): sql for name, sql in columns.items()}
        self._lookups = {fold(name): lookup for name, lookup in lookups.items()}

    def of_column(self, name: str) -> object:
        name = fold(name)
        # Inside the expression of a computed column, its own name means the input column, so it is not expanded again.
        inner = _CanonicalForm(
            {other: sql for other, sql in self._columns.items() if other != name},
            {other: lookup for other, lookup in self._lookups.items() if other != name},
        )
        if name in self._columns:
            return inner.of_sql(self._columns[name])
        if name in self._lookups:
            keys, column = self._lookups[name]
            return ["lookup", fold(column), {fold(theirs): inner.of_column(ours) for ours, theirs in keys.items()}]
        head, dot, rest = name.partition(".")
        return [self.of_column(head), rest] if dot and head in self._columns else name

    def of_sql(self, sql: str) -> object:
        from sketchlake.sql.conditions import Condition  # This module is slow to import.

        try:
            return self._of_node(Condition(sql).parse())
        except UserError:  # The error is reported with its config key when the source is opened.
            return sql

    def _of_node(self, node: Any) -> object:
        from sqlglot import exp

        from sketchlake.sql.conditions import column_name

        match node:
            case exp.Paren():
                return self._of_node(node.this)
            case exp.Column():
                return self.of_column(column_name(node))
            case exp.Literal() | exp.RawString() | exp.JSONPath():
                return ["literal", node.sql("spark")]
            case exp.Expr():
                filled = {key: value for key, value in node.args.items() if value not in (None, False, [])}
                return [node.key, {key: self._of_node(value) for key, value in filled.items() if key != "quoted"}]
            case list():
                return list(map(self._of_node, node))
        return str(node).casefold()  # This is the name of a function, a type or a unit.


def check_terms(used: Iterable[Term], known: Collection[str]) -> None:
    """Raise an error for each term whose dimension or rule is not in `known`."""
    rules = [name.partition(":")[2] for name in known if name.startswith(f"{RULES}:")]
    dimensions = [name for name in known if ":" not in name] + ([RULES] if rules else [])

    def problem(term: Term) -> str:
        if term.dimension == RULES:
            return f"There is no rule {term.value!r}. {suggestion(term.value, rules)}"
        remedy = suggestion(term.dimension, dimensions) if dimensions else "Add it to [events], and sketch again."
        return f"There is no dimension {term.dimension!r}. {remedy}"

    problems = {term.defined_by: problem(term) for term in used if term != ALL and term.defined_by not in known}
    if problems:
        raise Mistakes(list(problems.values()))


def named_definitions(names: list[str], known: Collection[str]) -> set[str]:
    """Turn config names into `Term.defined_by` names. A name is a dimension, a rule, or `segment` for all rules."""
    named: set[str] = set()
    for name in names:
        if name == RULES:
            named.update(rule for rule in known if rule.startswith(f"{RULES}:"))
        else:
            named.add(f"{RULES}:{name}" if name not in known and f"{RULES}:{name}" in known else name)
    check_terms((Term(*name.partition(":")[::2]) for name in sorted(named)), known)
    return named


def defined_by(rows: pa.RecordBatch, names: Collection[str]) -> pa.RecordBatch:
    """The rows of `segment_sketches` that belong to these dimensions and rules."""
    name = pc.if_else(pc.equal(rows["dimension"], RULES), full_names(rows), rows["dimension"])
    return rows.filter(pc.is_in(name, pa.array(names, pa.string())))
