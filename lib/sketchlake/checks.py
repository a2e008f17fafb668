"""Checks every section of a config against its input and the stored tables, without starting Spark."""

from collections.abc import Callable

from sketchlake.articles.opening import open_articles
from sketchlake.audiences import definitions
from sketchlake.audiences.events import open_events, open_features, open_visits
from sketchlake.audiences.table_settings import open_store
from sketchlake.config import Config
from sketchlake.days import DayRange
from sketchlake.errors import Mistakes, UserError
from sketchlake.merchants.opening import open_merchants
from sketchlake.operations.order import is_future_table, jobs_in_order
from sketchlake.places.reading import open_places


def check_config(config: Config, days: DayRange) -> None:
    problems: list[str] = []

    def attempt(check: Callable[..., object], *arguments: object) -> None:
        try:
            check(*arguments)
        except UserError as error:
            problems.extend(error.problems)

    attempt(jobs_in_order, config)
    has_log = not (config.events and is_future_table(config, config.events.path))
    if config.events and has_log:
        attempt(open_events, config, days)
        if config.overlap and config.overlap.dimensions:
            attempt(definitions.named_definitions, config.overlap.dimensions, definitions.configured(config))
    if config.recommend and has_log:
        attempt(open_visits, config, days)
    if config.cluster and has_log:
        attempt(open_features, config, days)
    if config.articles and not is_future_table(config, config.articles.path):
        attempt(open_articles, config.articles)
    if config.places and not is_future_table(config, config.places.path):
        attempt(open_places, config)
    for name, source in config.merchants.sources.items() if config.merchants else ():
        if not is_future_table(config, source.path):
            attempt(open_merchants, name, source)
    attempt(open_store, config)
    if problems:
        raise Mistakes(problems)
