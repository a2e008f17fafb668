"""Checks the `[articles]` source, without Spark."""

from sketchlake.config import ArticlesConfig
from sketchlake.sources.opening import open_source
from sketchlake.sources.source import Request, Source


def open_articles(config: ArticlesConfig) -> Source:
    lists = list(filter(None, [config.tokens, config.embedding]))
    columns = [config.id, *(config.text or []), *lists, *filter(None, [config.prefer])]
    return open_source("articles", config, Request(columns, has_prose=True, lists=lists))
