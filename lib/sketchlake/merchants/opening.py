"""Checks a merchant source, without Spark or compiled kernels."""

from sketchlake.config import MerchantSourceConfig
from sketchlake.sources.opening import open_located
from sketchlake.sources.points import PointColumns
from sketchlake.sources.source import Request, Source


def open_merchants(name: str, config: MerchantSourceConfig) -> tuple[Source, PointColumns | None]:
    fields = [column for column in (config.id, config.name, config.address, config.phone) if column]
    return open_located(f"merchants.sources.{name}", config, Request(fields, list(config.compare.values())))
