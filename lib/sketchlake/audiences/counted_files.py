"""Which of the log's files each stored day has counted, as `sketch_inputs` records it.

It lets a run tell late events from those that a day already has, once other events of the day have left the log. And
it makes a dated run read every file that an undated one has found events of those days in.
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
    """What one file holds of one day. Equal contents are taken for the same events."""

    events: int
    checksum: int


class CountedFile(NamedTuple):
    file: str
    content: Content
    is_late: bool = False


@dataclass(frozen=True)
class Uncounted:
    """The files that have events of a day which its sketches may lack, by their locations."""

    new: frozenset[str]  # all of their events are late
    rewritten: frozenset[str]  # they may hold counted events too

    def __bool__(self) -> bool:
        return bool(self.new or self.rewritten)


class CountedFiles:
    def __init__(self, events: EventsConfig, table: Snapshot | None, store: SketchStore | None) -> None:
        # Names are stored from here on, so that a log can move together with its warehouse.
        self._root = re.split(r"[*?\[]", events.origin)[0].rpartition("/")[0] + "/"
        self._store = store
        self._files: dict[date, list[DataFile]] = {day: [] for day in (store.days(ALL_DAYS) if store else [])}
        for file in table.files if table else []:
            self._files.get(file.partition["day"], []).append(file)

    def name_of(self, location: str) -> str:
        return location.removeprefix(self._root)

    def of_day(self, day: date) -> list[CountedFile]:
        """There are none for a day that is not stored, or that format 1 stored."""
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
        """Of the files of these stored days, or None if they are not known for each."""
        counted = [self.of_day(day) for day in days]
        return frozenset(self._root + each.file for own in counted for each in own) if all(counted) else None

    def uncounted(self, day: date, found: Mapping[str, Content]) -> Uncounted:
        """A file under another name is known by its content, unless the file that had that content is still there."""
        counted = self.of_day(day)
        present = {(self.name_of(location), content) for location, content in found.items()}
        unchanged = present & {(each.file, each.content) for each in counted}
        moved = Counter(each.content for each in counted if (each.file, each.content) not in unchanged)
        names = {each.file for each in counted}
        new, rewritten = set(), set()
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
