"""Reads the definitions in a `segment_sketches` table of format 1, which stored only a hash of each definition.

A hash cannot be parsed. So this module hashes the config's definitions in the same way, and replaces each stored hash
with the definition that matches it. The first `sketch` run on such a table saves these matches in a table property.
After that, the old days are checked for config changes as strictly as new days are.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping

from sketchlake.audiences import definitions
from sketchlake.audiences.definitions import EVERYONE, Definition
from sketchlake.audiences.expression import RULES, Term
from sketchlake.config import Config, EventsConfig
from sketchlake.sources.columns import fold

MATCHES_PROPERTY = "sketchlake.format1.definitions"
_UNKNOWN = "unknown"  # This is different from every real definition.


class Format1Definitions:
    def __init__(self, config: Config, properties: Mapping[str, str]) -> None:
        self._config = config
        self._stored: dict[str, Definition] = json.loads(properties.get(MATCHES_PROPERTY, "{}"))

    def matches(self) -> dict[str, Definition]:
        """Map each hash to its definition. A match that is saved in the table has priority over the config."""
        if (events := self._config.events) is None:
            return self._stored
        texts = {name: fold(column) for name, column in events.dimensions.items()}
        texts |= {Term(RULES, name).defined_by: _canonical(sql) for name, sql in events.segments.items()}
        configured = definitions.configured(self._config)
        found = {
            digest: configured[name] for name, text in texts.items() for digest in _hashes(events, text, events.where)
        }
        return found | {EVERYONE: str(definitions.of_everyone(self._config))} | self._stored

    def of_day(self, hashes: Mapping[str, str]) -> dict[str, Definition]:
        """Return a day's definitions, including the definition of `all`, which format 1 did not store."""
        if all(map(definitions.is_parsable, hashes.values())) and EVERYONE in hashes:
            return dict(hashes)
        matches = self.matches()
        known = {name: matches.get(digest, digest) for name, digest in hashes.items()}
        return {EVERYONE: self._everyone(known, matches.get(EVERYONE, _UNKNOWN))} | known

    def _everyone(self, known: Mapping[str, Definition], assumed: Definition) -> Definition:
        """Infer the definition of `all`. Every hash includes the day's `where`, so one recognised hash is enough."""
        for definition in filter(definitions.is_parsable, known.values()):
            return definitions.everyone_of(definition)
        if (events := self._config.events) is None:
            return assumed

        def is_named_after_its_column(where: str | None) -> bool:
            return any(digest in _hashes(events, fold(name), where) for name, digest in known.items())

        if is_named_after_its_column(events.where):
            return str(definitions.of_everyone(self._config))
        has_changed = is_named_after_its_column(None) or known.keys() & definitions.configured(self._config).keys()
        return _UNKNOWN if has_changed else assumed


def is_same_user(events: EventsConfig, stored: str) -> bool:
    """Whether the property `sketchlake.events.user` describes the config's `user`."""
    columns = json.loads(stored)
    return len(columns) == len(events.user) and all(
        column in (fold(name) + computed for computed in _computed(events, fold(name)))
        for name, column in zip(events.user, columns, strict=True)
    )


def _hashes(events: EventsConfig, text: str, where: str | None) -> list[str]:
    ending = f" where {_canonical(where)}" if where else ""
    return [
        hashlib.sha256((text + computed + ending).encode()).hexdigest()[:16] for computed in _computed(events, text)
    ]


def _computed(events: EventsConfig, text: str) -> Iterator[str]:
    """Yield the possible texts that format 1 added to a definition for its computed columns.

    Format 1 added every computed column whose name was a substring of the definition, even an unused one. An unused
    column may have been added to the config later, so the second text has only the names that appear as whole words.
    """
    for pattern in ("{}", r"(?<!\w){}(?!\w)"):
        used = ""
        for name, sql in reversed(events.columns.items()):
            if re.search(pattern.format(re.escape(fold(name))), text + used):
                used += f" {name} = {_canonical(sql)}"
        yield used


def _canonical(sql: str) -> str:
    tokens = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\w+|\S""", sql, re.DOTALL)
    return " ".join(token if token[0] in "'\"" else token.lower() for token in tokens)
