"""Reads the rows of a merchant source. It adds keys and WGS84 coordinates, and removes placeholders and junk."""

import itertools
import string
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import hash_texts, numbers
from sketchlake.config import MerchantSourceConfig
from sketchlake.engine.channels import Channel, Outbox
from sketchlake.errors import UserError
from sketchlake.merchant_fields import ADDED, CONFIGURED, MATCHED
from sketchlake.merchants.batches import changed
from sketchlake.merchants.matching.identity import KEY_BITS, id_texts
from sketchlake.merchants.parsing.cleaning import LONGEST, first_characters
from sketchlake.merchants.settings import record_keys
from sketchlake.merchants.tables import MERCHANT_RECORDS
from sketchlake.sources import points
from sketchlake.sources.accounting import RowAccount, is_blank
from sketchlake.sources.deduplication import MARKS, Marker, deduplicate, digests
from sketchlake.sources.ids import as_text, has_lost_digits, id_text, plain
from sketchlake.sources.points import PointColumns
from sketchlake.sources.source import Batch

GIVEN = ["key", "source", "id", *MATCHED, "compare", "kept", "digest"]
READ = Channel("read", **{name: MERCHANT_RECORDS.schema.field(name).type for name in GIVEN}, _file=MARKS["_file"])

JUNK = "the name is junk, such as a test entry"
_PLACEHOLDERS = ["null", "none", "nan", "nil", "n/a", "undefined", "unknown", "未知", "不详", "待定", "空"]
_PLACEHOLDERS += map("".join, itertools.product(["", "暂", "暫"], "无無", ["", "地址", "电话", "信息", "数据", "名称"]))
_PLACEHOLDER = rf"(?i)^[^\pL\pN]*({'|'.join(_PLACEHOLDERS)})?[^\pL\pN]*$"
_JUNK = r"(?i)^\s*(test|测试|測試)[\s_-]*(shop|store|merchant|店铺?|数据)?[\s\d_-]*$"
_JUNK += r"|测试(商[户家]|门?店|账号)|请勿下单|商户没有被收录"

# A text that starts with one of these characters is no placeholder. That is much quicker to test than the pattern.
_STARTS_A_VALUE = np.zeros(0xA001, bool)
_STARTS_A_VALUE[list((string.ascii_letters + string.digits).encode())] = True
_STARTS_A_VALUE[0x4E00:0xA000] = True  # Chinese characters
_STARTS_A_VALUE[[ord(form[0]) for word in _PLACEHOLDERS for form in (word, word.upper())]] = False


def text_of(column: pa.Array | None, rows: int) -> pa.Array:
    """The column as trimmed text, with null for a placeholder."""
    if column is None:
        return pa.nulls(rows, pa.string())
    text = pc.utf8_trim_whitespace(as_text(plain(column)).cast(pa.string()))
    is_placeholder = ~_STARTS_A_VALUE.take(first_characters(text), mode="clip") & as_mask(text.is_valid())
    is_placeholder[is_placeholder] = as_mask(pc.match_substring_regex(text.filter(is_placeholder), _PLACEHOLDER))
    return pc.if_else(is_placeholder, None, text) if is_placeholder.any() else text


@dataclass(frozen=True)
class RecordReader:
    source: str
    config: MerchantSourceConfig
    point: PointColumns | None
    untyped: bool
    marker: Marker

    def read(self, batch: Batch, account: RowAccount) -> pa.RecordBatch:
        """The usable rows, with the columns of READ. `account.summary` counts the unusable coordinates."""
        config = self.config
        rows = len(batch.columns[self.config.name[0]])
        fields = _names([text_of(batch.columns[column], rows) for column in config.name])
        fields |= {name: text_of(batch.columns.get(getattr(config, name)), rows) for name in CONFIGURED}
        if config.postcode:  # A spreadsheet may have stored the postcode as a number.
            fields["postcode"] = text_of(id_text([batch.columns[config.postcode]], self.untyped), rows)
        fields["phone"] = self._phones(batch, rows)
        if config.id:
            ids, usable = account.usable_ids(batch, config.id, self.untyped)
        else:
            usable = ~is_blank(batch)
            account.skip(~usable, "empty row")
        faults = {
            "name is missing": fields["name"].is_null(),
            JUNK: pc.match_substring_regex(fields["name"], _JUNK),
            f"name is longer than {LONGEST} characters": pc.greater(pc.utf8_length(fields["name"]), LONGEST),
        }
        usable = account.reject_each(batch, usable, ((reason, as_mask(test)) for reason, test in faults.items()))
        found = (
            self.point.read(batch) if self.point else points.Points(np.full(rows, np.nan), np.full(rows, np.nan), {})
        )
        account.summary = (account.summary or Counter()) + Counter(
            {why: int((own & usable).sum()) for why, own in found.faults.items()}
        )
        fields |= {"lat": pa.array(found.lat, from_pandas=True), "lon": pa.array(found.lon, from_pandas=True)}
        # A generated id uses only the fields of table format 1. So adding a newer field does not change the id.
        digest = digests(fields[name] for name in MATCHED if name not in ADDED)[0]
        if not config.id:
            ids = pc.utf8_replace_slice(id_texts(digest & KEY_BITS), 0, 1, "r")
        for name in ADDED:
            if fields[name].null_count < rows:
                digest = np.where(as_mask(fields[name].is_valid()), hash_texts(fields[name], digest), digest)
        compared = {name: text_of(batch.columns[column], rows) for name, column in config.compare.items()}
        kept = {name: as_text(plain(batch.columns[column])).cast(pa.string()) for name, column in config.keep.items()}
        source = pa.repeat(self.source, rows)
        columns = fields | {"key": record_keys(source, ids), "source": source, "id": ids, "digest": digest}
        columns |= {"compare": _by_name(compared, rows), "kept": _by_name(kept, rows)}
        records = READ.batch(columns | {"_file": self.marker.files(batch, rows)})
        return records if usable.all() else records.filter(usable)

    def deduplicate(self, rows: pa.RecordBatch) -> tuple[Array, Outbox]:
        """Chooses one row for each id. Returns the chosen row numbers, and the messages that account for the others."""
        given = [rows[name] for name in MATCHED if name not in ADDED or self._is_given(name)]
        given += [pc.map_lookup(rows["compare"], name, "first") for name in self.config.compare]
        given += [pc.map_lookup(rows["kept"], name, "first") for name in self.config.keep]
        digest, length = digests([rows["id"], *given])
        found = deduplicate(
            changed(rows, _digest=digest, _length=length, _row=np.arange(len(rows))), "_digest", "_length"
        )
        losers = found.losers.drop_columns("_row")
        found = found._replace(losers=losers)
        if self.config.id is None:  # Without ids, rows with the same name, place and phone are one record.
            found = found._replace(losers=losers[:0], repeats=found.repeats + len(losers))
        return numbers(found.winners["_row"]), self.marker.account(found)

    def _is_given(self, field: str) -> bool:
        return bool(getattr(self.config, field)) if field in CONFIGURED else len(self.config.name) > 1

    def _phones(self, batch: Batch, rows: int) -> pa.Array:
        """The phone fields as text. A number is dropped if a spreadsheet has rounded it, as in 1.38E+10."""
        if self.config.phone is None:
            return pa.nulls(rows, pa.string())
        column = plain(batch.columns[self.config.phone])
        return pc.if_else(has_lost_digits(column, self.untyped), None, text_of(id_text([column], self.untyped), rows))

    def check_coordinates(self, faults: Counter[str], accepted: int) -> str | None:
        """Returns a warning if a few coordinates are bad. Many bad coordinates mean a mistake in the config."""
        bad = Counter({why: count for why, count in faults.items() if why not in (points.MISSING, points.AT_ZERO)})
        if not bad.total():
            return None
        told = f"{bad.total():,} of {accepted:,} records of {self.source} have coordinates that cannot be used"
        if bad.total() > self.config.max_rejected * accepted:
            raise UserError(f"{told}: {bad.most_common(1)[0][0]}. Check `lat` and `lon`, or raise `max_rejected`.")
        return f"{told}, and are matched without them: {bad.most_common(1)[0][0]}."


def _names(columns: list[pa.Array]) -> dict[str, pa.Array]:
    """For each row, the first name that is not null, and the other names with one on each line."""
    name = pc.coalesce(*columns)
    others = pa.nulls(len(name), pa.string())
    for column in columns[1:]:
        other = pc.replace_substring(pc.if_else(pc.equal(column, name), None, column), "\n", " ")
        others = pc.coalesce(pc.binary_join_element_wise(others, other, "\n"), others, other)
    return {"name": name, "other_names": others}


def _by_name(named: dict[str, pa.Array], rows: int) -> pa.Array:
    names = list(named)
    columns = named.values()
    order = np.arange(len(names) * rows).reshape(len(names), rows).T.ravel()
    keys = pa.array(names, pa.string()).take(order // max(rows, 1))
    items = pa.concat_arrays([pa.array([], pa.string()), *columns]).take(order)
    return pa.MapArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * len(names), keys, items)
