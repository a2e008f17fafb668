"""Finds the stored days on which a term did not mean what it means now, and says how to mend them."""

from collections.abc import Iterable, Mapping
from datetime import date

from sketchlake.audiences import definitions
from sketchlake.audiences.definitions import EVERYONE, Definition
from sketchlake.audiences.store import SketchStore
from sketchlake.config import Config
from sketchlake.days import SNAPSHOT_DAY, describe_days


def mixed_definitions(config: Config, store: SketchStore, days: list[date], names: Iterable[str]) -> dict[str, str]:
    """By name, why a dimension, a rule or `all` cannot be counted over these days.

    The config's definition is the one that is meant. For a name that it lacks, that is the latest day's.
    """
    configured: Mapping[str, Definition | None] = {
        EVERYONE: definitions.of_everyone(config),
        **definitions.configured(config),
    }
    problems = {}
    for name in dict.fromkeys(names):
        stored = {day: store.day(day).definitions.get(name) for day in days}
        meant = configured.get(name) or next(filter(None, reversed(stored.values())), "")
        if stale := [day for day in days if not definitions.are_same(stored[day], meant)]:
            faults = {"is missing" if stored[day] is None else "had another definition" for day in stale}
            first_step = "Sketch" if configured.get(name) else "Put it back in the config and sketch"
            problems[name] = (
                f"{name} {' or '.join(sorted(faults))} on {describe_days(stale)}. {first_step} those days again "
                f"({sketch_command(config, stale)}), or choose a range without them."
            )
    return problems


def sketch_command(config: Config, days: list[date]) -> str:
    if config.events and not config.events.time:  # a snapshot shows one day
        return config.command("sketch", *(["--date", days[-1]] if days[-1] != SNAPSHOT_DAY else []))
    return config.command("sketch", "--from", days[0], "--to", days[-1])
