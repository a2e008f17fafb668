"""`lookup --file`: a list of new shops, and the merchant that each one is."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from sketchlake import storage
from sketchlake.arrays.buffers import Array
from sketchlake.config import LocatedConfig
from sketchlake.errors import UserError
from sketchlake.geo.datums import Datum
from sketchlake.merchant_fields import CONFIGURED
from sketchlake.merchants.questions.lookup import Lookup
from sketchlake.sources.ids import id_text
from sketchlake.sources.opening import open_located, present_columns
from sketchlake.sources.points import AT_ZERO, MISSING, Points
from sketchlake.sources.source import Malformed, Request

_FOUND = pa.schema(
    dict.fromkeys(("decision", "merchant_id"), pa.string())
    | {"score": pa.float64()}
    | dict.fromkeys(("name_known", "address_known", "record"), pa.string())
    | {"distance_m": pa.float64(), "reasons": pa.list_(pa.string())}
)


def read_shops(path: str | Path, columns: Mapping[str, str | None], datum: Datum, encoding: str) -> pa.Table:
    """Each shop's id and fields as text, and its `lat` and `lon` in WGS84.

    A field is read from the column that `columns` names, or else from the column with the field's own name.
    """
    keys = {"path": storage.absolute(str(path), Path.cwd()), "datum": datum}
    keys |= {name: column for name in ("lat", "lon") if (column := columns.get(name))}
    config = LocatedConfig.model_validate(keys).model_copy(update={"encoding": encoding})
    fields = ["id", "name", *CONFIGURED]
    present = present_columns(config, fields) | {"name"}
    named = {field: columns.get(field) or field for field in fields if columns.get(field) or field in present}
    source, point = open_located("lookup", config, Request(list(named.values())), guesses=True)
    tables = [pa.schema(dict.fromkeys(named, pa.string()) | dict.fromkeys(("lat", "lon"), pa.float64())).empty_table()]
    for batch in source.local_batches():
        if isinstance(batch, Malformed):
            raise UserError(f"lookup: in {config.path}, a {batch.reason}: {batch.lines[0][:200]}. Correct it.")
        texts = {field: id_text([batch.columns[column]], source.untyped) for field, column in named.items()}
        lat, lon = _usable(point.read(batch), texts["name"]) if point else np.full((2, len(texts["name"])), np.nan)
        located = {"lat": pa.array(lat, from_pandas=True), "lon": pa.array(lon, from_pandas=True)}
        tables.append(pa.table(texts | located).cast(tables[0].schema))
    return pa.concat_tables(tables)


def _usable(points: Points, names: pa.Array) -> tuple[Array, Array]:
    """A shop may have no location. But a location that cannot be read is refused, as it would change the answer."""
    for reason, rows in points.faults.items():
        if reason not in (MISSING, AT_ZERO) and (name := next(iter(names.filter(rows).drop_null()), None)) is not None:
            raise UserError(
                f"lookup: the location of {name.as_py()!r} cannot be used: {reason}. Correct it, or leave it empty."
            )
    return points.lat, points.lon


def best_matches(lookup: Lookup, shops: pa.Table) -> pa.Table:
    """The shops in their order, each with its best candidate. A shop without one gets the decision `new`."""
    rows = []
    for candidates in lookup.find_each(shops):
        row: dict[str, object] = {"decision": "new"}
        for best in candidates[:1]:
            row = vars(best) | {"name_known": best.name, "address_known": best.address}
            row["record"] = f"{best.source}:{best.id}"
        rows.append(row)
    found = pa.Table.from_pylist(rows, _FOUND)
    return pa.table([*shops.columns, *found.columns], [*shops.schema.names, *found.schema.names])
