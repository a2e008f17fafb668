"""Checks a merchant source, without Spark or compiled kernels."""

import pyarrow as pa

from sketchlake.config import MerchantsConfig, MerchantSourceConfig
from sketchlake.merchant_fields import CONFIGURED, FILLED_BY_KEEP
from sketchlake.places.reading import stored_type
from sketchlake.sources.opening import open_located
from sketchlake.sources.points import PointColumns
from sketchlake.sources.source import Request, Source


def open_merchants(name: str, config: MerchantSourceConfig) -> tuple[Source, PointColumns | None]:
    fields = [column for key in ("id", *CONFIGURED) if (column := getattr(config, key))]
    carried = [*config.compare.values(), *config.keep.values()]
    return open_located(f"merchants.sources.{name}", config, Request([*config.name, *fields], carried))


def kept_columns(section: MerchantsConfig, sources: dict[str, Source]) -> pa.Schema:
    """The types of the `keep` columns.

    Numbers, booleans and dates keep their type if it is the same in all sources. All other columns become text.
    """
    kinds: dict[str, set[pa.DataType]] = {}
    for source, config in section.sources.items():
        for name, column in config.keep.items():
            if name not in FILLED_BY_KEEP:
                kinds.setdefault(name, set()).add(stored_type(sources[source], column))
    typed = ({pa.int64()}, {pa.float64()}, {pa.bool_()}, {pa.date32()})
    numeric = {pa.int64(), pa.float64()}
    return pa.schema(
        {
            name: own.pop() if own in typed else pa.float64() if own == numeric else pa.string()
            for name, own in kinds.items()
        }
    )
