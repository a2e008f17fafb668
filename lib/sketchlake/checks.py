"""Checks every section of a config against its input and the stored tables, without Spark."""

from collections.abc import Callable

from sketchlake.articles.opening import open_articles
from sketchlake.audiences import definitions
from sketchlake.audiences.events import open_events, open_features, open_visits
from sketchlake.audiences.questions.queries import open_store
from sketchlake.config import Config
from sketchlake.days import DayRange
from sketchlake.errors import Mistakes, UserError
from sketchlake.merchants.opening import open_merchants
from sketchlake.places.reading import open_places


def check_config(config: Config, days: DayRange) -> None:
    problems: list[str] = []

    def attempt(check: Callable[..., object], *arguments: object) -> None:
        try:
            check(*arguments)
        except UserError as error:
            problems.extend(error.problems)

    if config.events:
        attempt(open_events, config, days)
        if config.overlap and config.overlap.dimensions:
            attempt(definitions.named_definitions, config.overlap.dimensions, definitions.configured(config))
    if config.recommend:
        attempt(open_visits, config, days)
    if config.cluster:
        attempt(open_features, config, days)
    if config.articles:
        attempt(open_articles, config.articles)
    if config.places:
        attempt(open_places, config)
    for name, source in config.merchants.sources.items() if config.merchants else ():
        attempt(open_merchants, name, source)
    attempt(open_store, config)
    if problems:
        raise Mistakes(problems)
