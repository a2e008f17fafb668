"""Reads from `sketch_inputs` which files of the log each stored day has counted.

This record has two uses. When part of a day has been deleted from the log, it tells late events from events that are
already counted. It also makes a run with dates read every file in which an earlier run found events of those days.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from sketchlake.audiences.store import SketchStore
from sketchlake.config import EventsConfig
from sketchlake.days import ALL_DAYS
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.reader import Snapshot


class Content(NamedTuple):
    """Summarises the events of one day in one file. Equal summaries are assumed to mean the same events."""

    events: int
    checksum: int


class CountedFile(NamedTuple):
    file: str
    content: Content
    is_late: bool = False


@dataclass(frozen=True)
class Uncounted:
    """The locations of the files that may have events which a stored day has not counted."""

    new: frozenset[str]  # All the events in these files are late.
    rewritten: frozenset[str]  # These files may have both late events and counted events.

    def __bool__(self) -> bool:
        return bool(self.new or self.rewritten)


class CountedFiles:
    def __init__(self, events: EventsConfig, table: Snapshot | None, store: SketchStore | None) -> None:
        # File names are stored relative to this folder, so they stay valid when the log is moved.
        self._root = re.split(r"[*?\[]", events.origin)[0].rpartition("/")[0] + "/"
        self._store = store
        self._files: dict[date, list[DataFile]] = {day: [] for day in (store.days(ALL_DAYS) if store else [])}
        for file in table.files if table else []:
            self._files.get(file.partition["day"], []).append(file)

    def name_of(self, location: str) -> str:
        return location.removeprefix(self._root)

    def of_day(self, day: date) -> list[CountedFile]:
        """The list is empty if the day is not stored, or was stored in table format 1."""
        if not (self._store and self._files.get(day)):
            return []
        fingerprint = self._store.day(day).fingerprint
        rows = (row for file in self._files[day] for row in file.read().to_pylist())
        return sorted(
            CountedFile(row["file"], Content(row["events"], row["checksum"]), row["is_late"])
            for row in rows
            if row["fingerprint"] == fingerprint
        )

    def locations(self, days: Iterable[date]) -> frozenset[str] | None:
        """Return the locations of the files that these days have counted, or None if a day has no record of them."""
        counted = [self.of_day(day) for day in days]
        return frozenset(self._root + each.file for own in counted for each in own) if all(counted) else None

    def uncounted(self, day: date, found: Mapping[str, Content]) -> Uncounted:
        """Compare the files that the log has now with the files that the day has counted.

        A file with a new name and counted content was moved. But if the counted file still exists, the file is new.
        """
        counted = self.of_day(day)
        present = {(self.name_of(location), content) for location, content in found.items()}
        unchanged = present & {(each.file, each.content) for each in counted}
        moved = Counter(each.content for each in counted if (each.file, each.content) not in unchanged)
        names = {each.file for each in counted}
        new = set()
        rewritten = set()
        for location, content in sorted(found.items()):
            if (self.name_of(location), content) in unchanged:
                continue
            if moved[content]:
                moved[content] -= 1
            elif counted and self.name_of(location) not in names:
                new.add(location)
            else:
                rewritten.add(location)
        return Uncounted(frozenset(new), frozenset(rewritten))
