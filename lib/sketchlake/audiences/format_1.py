"""Reads what format 1 of `segment_sketches` stored of its meanings: a hash of each definition's text.

A hash cannot be parsed. So it is recognised by hashing the config's definitions in the same way, and then stands for
the definition that it matches. The first `sketch` on such a table stores those matches in a property. From then on the
old days are held to all that a fingerprint covers.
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
_UNKNOWN = "unknown"  # equal to no definition


class Format1Definitions:
    def __init__(self, config: Config, properties: Mapping[str, str]) -> None:
        self._config = config
        self._stored: dict[str, Definition] = json.loads(properties.get(MATCHES_PROPERTY, "{}"))

    def matches(self) -> dict[str, Definition]:
        """The definition that each hash stands for. One that was stored outranks the config's."""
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
        """With the definition of everyone, which format 1 did not store."""
        if all(map(definitions.is_parsable, hashes.values())) and EVERYONE in hashes:
            return dict(hashes)
        matches = self.matches()
        known = {name: matches.get(digest, digest) for name, digest in hashes.items()}
        return {EVERYONE: self._everyone(known, matches.get(EVERYONE, _UNKNOWN))} | known

    def _everyone(self, known: Mapping[str, Definition], assumed: Definition) -> Definition:
        """Every hash covers the `where` of its day, so any that is recognised tells it."""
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
    """Format 1 added every computed column whose name was part of the text.

    That also took in unused columns, which may have been added to the config since. So it is tried without those too.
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
