"""The settings that must be the same on every stored day. They are kept in the properties of `segment_sketches`.

After a change to a dimension, days can be sketched again one at a time. That is not enough for these settings. A change
moves users or events between days, or changes their hashes, so the whole table must be rebuilt.
"""

import json
from collections.abc import Mapping

from sketchlake.audiences import definitions
from sketchlake.audiences.format_1 import MATCHES_PROPERTY, Format1Definitions, is_same_user
from sketchlake.audiences.store import SketchStore
from sketchlake.audiences.tables import SEGMENT_SKETCHES
from sketchlake.config import Config, required
from sketchlake.errors import UserError
from sketchlake.warehouse.reader import Snapshot, open_table

IDS_PROPERTY = "sketchlake.ids"
_PREFIX = "sketchlake."
_EVERYONE = "sketchlake.events"
_DATE_ORDER = "sketchlake.events.date_order"
_NORMALISED = "normalised"
_AS_WRITTEN = "as written"


def normalises_ids(properties: Mapping[str, str] | None) -> bool:
    """A table that began in format 1 never normalises ids, because its old hashes would not match the new ones."""
    return properties is None or properties.get(IDS_PROPERTY) == _NORMALISED


def id_rule(is_normalised: bool) -> dict[str, str]:
    return {IDS_PROPERTY: _NORMALISED if is_normalised else _AS_WRITTEN}


def properties_for(config: Config, store: SketchStore | None, found_date_order: str | None) -> dict[str, str]:
    """Return the properties that a run sets on the table. `store` is None if the table is new or is being rebuilt."""
    stored = store.properties if store else {}
    date_order = required(config.events, "events").date_order or found_date_order or stored.get(_DATE_ORDER, "")
    properties = _plain_settings(config) | id_rule(normalises_ids(stored if store else None))
    properties |= {_EVERYONE: stored.get(_EVERYONE) or str(definitions.of_everyone(config)), _DATE_ORDER: date_order}
    if store and (_EVERYONE not in stored or MATCHES_PROPERTY in stored):
        properties[MATCHES_PROPERTY] = json.dumps(Format1Definitions(config, stored).matches(), sort_keys=True)
    return properties


def _plain_settings(config: Config) -> dict[str, str]:
    settings = {
        "timezone": config.timezone,
        "hash": "murmur3_x64_128 seed 9001 of UTF-8; minhash 256 bins",
        **{f"sketch.{key}": str(value) for key, value in config.sketch},
    }
    return {_PREFIX + key: value for key, value in settings.items()}


def open_store(config: Config) -> SketchStore | None:
    return checked_store(config, open_table(config.warehouse, SEGMENT_SKETCHES))


def checked_store(config: Config, table: Snapshot | None) -> SketchStore | None:
    """Open the stored days, or return None if there are none. Raise an error if the config's settings differ.

    A config without [events] can only read the table, so it is not compared.
    """
    if table is None or not table.rows:
        return None
    if config.events and (changed := _changes(config, table.properties)):
        raise UserError(
            f"{'; '.join(changed)}. The two cannot be mixed. Change the config back, or use a new `warehouse`, or "
            f"drop every stored day and sketch what the log still has ({config.command('sketch', '--rebuild')})."
        )
    return SketchStore(table.files, table.properties, Format1Definitions(config, table.properties).of_day)


def _changes(config: Config, stored: Mapping[str, str]) -> list[str]:
    events = required(config.events, "events")
    differing = [
        (key.removeprefix(_PREFIX), value, stored.get(key))
        for key, value in _plain_settings(config).items()
        if stored.get(key) != value
    ]
    if events.date_order and stored.get(_DATE_ORDER) not in (None, "", events.date_order):
        differing.append(("events.date_order", events.date_order, stored[_DATE_ORDER]))
    if _EVERYONE in stored:
        differing += _changed_columns(str(definitions.of_everyone(config)), stored[_EVERYONE])
    else:
        if not is_same_user(events, stored["sketchlake.events.user"]):
            differing.append(("events.user", json.dumps(events.user), stored["sketchlake.events.user"]))
        if (time := "set" if events.time else "unset") != stored["sketchlake.events.time"]:
            differing.append(("events.time", time, stored["sketchlake.events.time"]))
    return [f"{key} is {now}, but the stored sketches have {before}" for key, now, before in differing]


def _changed_columns(now: str, before: str) -> list[tuple[str, str, str]]:
    def described(definition: str, key: str) -> str:
        parts = json.loads(definition)
        names = parts.get(key, ["unset"])
        return ", ".join(f"{name} = {sql}" if (sql := parts.get("columns", {}).get(name)) else name for name in names)

    return [
        (f"events.{key}", described(now, key), described(before, key))
        for key in ("user", "time")
        if now != before and definitions.fingerprint(now).get(key) != definitions.fingerprint(before).get(key)
    ]
