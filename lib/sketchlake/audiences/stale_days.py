"""Finds the stored days on which a dimension or rule had another definition, and says how to update them."""

from collections.abc import Iterable, Mapping
from datetime import date

from sketchlake.audiences import definitions
from sketchlake.audiences.definitions import EVERYONE, Definition
from sketchlake.audiences.store import SketchStore
from sketchlake.config import Config
from sketchlake.days import SNAPSHOT_DAY, describe_days


def mixed_definitions(config: Config, store: SketchStore, days: list[date], names: Iterable[str]) -> dict[str, str]:
    """Return an error message for each name (a dimension, a rule or `all`) that cannot be counted over these days.

    Each day is compared with the config. A name that is not in the config is compared with its latest stored day.
    """
    configured: Mapping[str, Definition | None] = {
        EVERYONE: definitions.of_everyone(config),
        **definitions.configured(config),
    }
    problems = {}
    for name in dict.fromkeys(names):
        stored = {day: store.day(day).definitions.get(name) for day in days}
        expected = configured.get(name) or next(filter(None, reversed(stored.values())), "")
        if stale := [day for day in days if not definitions.are_same(stored[day], expected)]:
            faults = {"is missing" if stored[day] is None else "had another definition" for day in stale}
            first_step = "Sketch" if configured.get(name) else "Put it back in the config and sketch"
            problems[name] = (
                f"{name} {' or '.join(sorted(faults))} on {describe_days(stale, most=4)}. "
                f"{first_step} those days again ({sketch_command(config, stale)}), or choose a range without them."
            )
    return problems


def sketch_command(config: Config, days: list[date]) -> str:
    if config.events and not config.events.time:  # A snapshot can be stored for only one day.
        return config.command("sketch", *(["--date", days[-1]] if days[-1] != SNAPSHOT_DAY else []))
    return config.command("sketch", "--from", days[0], "--to", days[-1])
