"""What stored sketches mean, and the checks that keep two meanings from being merged."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.audiences.expression import ALL, RULES, Term
from sketchlake.audiences.store import SketchStore, full_names
from sketchlake.audiences.tables import SEGMENT_SKETCHES
from sketchlake.config import Config, EventsConfig
from sketchlake.errors import Mistakes, UserError, suggestion
from sketchlake.sources.columns import fold
from sketchlake.warehouse.reader import Snapshot, open_table

_PREFIX = "sketchlake."


def table_settings(config: Config) -> dict[str, str]:
    """All that must agree between any two days, as table properties."""
    settings = {
        "timezone": config.timezone,
        "hash": "murmur3_x64_128 seed 9001 of UTF-8; minhash 256 bins",
        **{f"sketch.{key}": str(value) for key, value in config.sketch},
    }
    if config.events:
        settings["events.user"] = json.dumps(
            [fold(name) + _computed(config.events, fold(name)) for name in config.events.user], ensure_ascii=False
        )
        settings["events.time"] = "set" if config.events.time else "unset"
    return {_PREFIX + key: value for key, value in settings.items()}


def open_store(config: Config) -> SketchStore | None:
    return checked_store(config, open_table(config.warehouse, SEGMENT_SKETCHES))


def checked_store(config: Config, table: Snapshot | None) -> SketchStore | None:
    check_settings(config, table)
    return SketchStore(table.files, table.properties) if table else None


def check_settings(config: Config, table: Snapshot | None) -> None:
    """A config without [events] only reads, and takes the table as it is."""
    if table is None or config.events is None:
        return
    changed = [
        f"{key.removeprefix(_PREFIX)} is {value}, but the stored sketches have {table.properties.get(key)}"
        for key, value in table_settings(config).items()
        if table.properties.get(key) != value
    ]
    if changed:
        raise UserError(
            f"{'; '.join(changed)}. The two cannot be mixed. Change the config back, or sketch into a new `warehouse`."
        )


def configured(config: Config) -> dict[str, str]:
    """A hash of each dimension's column and each rule's condition, by Term.defined_by."""
    if config.events is None:
        return {}
    texts = {name: fold(column) for name, column in config.events.dimensions.items()}
    texts |= {Term(RULES, name).defined_by: _canonical(sql) for name, sql in config.events.segments.items()}
    for name, text in texts.items():
        texts[name] += _computed(config.events, text) + (
            f" where {_canonical(config.events.where)}" if config.events.where else ""
        )
    return {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in texts.items()}


def _computed(events: EventsConfig, text: str) -> str:
    """The computed columns that it may use, and those that they may."""
    used = ""
    for name, sql in reversed(events.columns.items()):
        used += f" {name} = {_canonical(sql)}" if fold(name) in text + used else ""
    return used


def _canonical(sql: str) -> str:
    """Spacing and letter case outside quotes do not change a rule."""
    tokens = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\w+|\S""", sql, re.DOTALL)
    return " ".join(token if token[0] in "'\"" else token.lower() for token in tokens)


def check_terms(used: Iterable[Term], known: Collection[str]) -> None:
    """Refuse a dimension or rule that is not among these names of definitions."""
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
    """A name is a dimension, a rule, or `segment` for every rule."""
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
