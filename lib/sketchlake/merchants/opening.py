"""Checks a merchant source, without Spark or compiled kernels."""

from sketchlake.config import MerchantSourceConfig
from sketchlake.merchants.fields import TEXTS
from sketchlake.sources.opening import open_located
from sketchlake.sources.points import PointColumns
from sketchlake.sources.source import Request, Source


def open_merchants(name: str, config: MerchantSourceConfig) -> tuple[Source, PointColumns | None]:
    fields = [column for key in ("id", *TEXTS) if (column := getattr(config, key))]
    return open_located(f"merchants.sources.{name}", config, Request(fields, list(config.compare.values())))
