"""Guesses whether the rows are events, articles, places or merchants, and what each column means."""

import re
from typing import Any, NamedTuple

from sketchlake.config import PLACE_COLUMNS, RESERVED_DIMENSIONS
from sketchlake.errors import UserError
from sketchlake.first_config.sample import Sample, Sampled
from sketchlake.formats import geometries
from sketchlake.sources.columns import fold, quote_name
from sketchlake.sources.points import LAT_NAMES, LON_NAMES

# Common column names. Each list is in order of preference.
_USERS = ["user_id", "uid", "user", "visitor_id", "visitor", "customer_id", "customer", "member_id", "user_pseudo_id"]
_USERS += ["anonymous_id", "distinct_id", "domain_userid", "client_id", "device_id", "cookie_id", "cookie"]
_USERS += ["account_id", "用户id", "ユーザーid", "c-ip", "client_ip", "remote_addr", "ip"]
_TIMES = ["timestamp", "ts", "event_time", "event_timestamp", "time", "datetime", "created_at", "date", "时间", "日時"]
_IDS = ["id", "article_id", "place_id", "poi_id", "shop_id", "fid", "编号"]
_NAMES = ["name", "shop_name", "title", "navn", "名称", "店铺名称", "店名", "商户名称"]
_ADDRESSES = ["address", "addr", "adresse", "地址", "详细地址", "住所"]
_PHONES = ["phone", "tel", "telephone", "电话", "联系电话", "電話番号"]
_TITLES = ["title", "headline", "subject", "标题"]
USUAL_NAMES = [*_USERS, *_TIMES, *_IDS, *_NAMES, *_ADDRESSES, *_PHONES, *LAT_NAMES, *LON_NAMES, "text", "body"]

_PROSE_LENGTH = 200
_MOST_DIMENSIONS = 8
_MOST_VALUES = 5000
_LONGEST_LABEL = 40


class Line(NamedTuple):
    key: str
    value: Any
    reason: str = ""


def guess(sample: Sample, date_order: str | None) -> dict[str, list[Line]]:
    """Return the lines of each section of the config."""
    if user := sample.named(_USERS):
        return {"events": _events(sample, user, date_order, "chosen by its name")}
    if located := _places(sample) | _merchants(sample):
        return located
    longest = max(sample.columns, key=lambda column: column.length)
    if longest.length >= _PROSE_LENGTH:
        return {"articles": _articles(sample, longest)}
    single = [column for column in sample.columns if not column.is_array and len(column.texts)]
    others = [column for column in single if not _is_time(column)] or single
    if not others:
        raise UserError("No column has a value to guess from. Run `sketchlake init` without --from.")
    user = max(others, key=_fitness_as_user)
    return {"events": _events(sample, user, date_order, "a weak guess: no column has a usual name for a user")}


def _fitness_as_user(column: Sampled) -> tuple[bool, bool, bool, int]:
    """A user is an id that repeats and has many values. An item's id is like that too, so its name rules it out."""
    is_item = re.search(r"item|product|sku|article", column.name, re.IGNORECASE)
    return not is_item, _is_named_as_id(column), not column.is_unique, column.distinct


def _events(sample: Sample, user: Sampled, date_order: str | None, reason: str) -> list[Line]:
    lines = [Line("user", user.name, f"{reason}; {user.distinct:,} different values")]
    time = sample.named(_TIMES, _is_time) or next(filter(_is_time, sample.columns), None)
    clock = sample.named(["time", "clock"], lambda column: column.share(r"^\d\d?:\d\d") > 0.9)
    if time:
        clock = None if time.share(":") else clock
        lines += [Line("time", [time.name, clock.name] if clock else time.name, f"such as {time.texts[0]}")]
        lines += [Line("date_order", date_order)] if date_order else _date_order(time)
    rest = [
        column for column in sample.columns if column.name not in {each.name for each in (user, time, clock) if each}
    ]
    labels = sorted(filter(_is_label, rest), key=lambda column: (_is_number(column), column.distinct < 2))
    labels = labels[:_MOST_DIMENSIONS]
    dimensions: list[Any] = [_dimension(column.name) for column in labels]
    urls = [column for column in rest if column.share("^https?://") > 0.8 and "refer" not in column.name.lower()]
    if urls and "site" not in map(fold, sample.all_names):
        host = f"try_parse_url({quote_name(urls[0].name)}, 'HOST')"
        lines.append(Line("columns", {"site": host}, f"{urls[0].name} holds URLs"))
        dimensions.insert(0, "site")
    counts = ", ".join(f"{column.distinct:,}" for column in labels)
    return [*lines, Line("dimensions", dimensions, counts and f"columns with few different values: {counts}")]


def _date_order(time: Sampled) -> list[Line]:
    if not time.needs_date_order:
        return []
    day_first = time.time_share("dmy")
    month_first = time.time_share("mdy")
    if day_first == month_first:
        raise UserError(
            f"The first dates of {time.name}, such as {time.texts[0]}, may have the day or the month first. "
            "Add --date-order dmy or --date-order mdy."
        )
    return [Line("date_order", "dmy" if day_first > month_first else "mdy", "the other order gives invalid dates")]


def _is_time(column: Sampled) -> bool:
    """Many ids and amounts look like epoch times.

    So a column of numbers is a time only if its name also suggests that.
    """
    has_time_name = re.search(r"time|date|day|(^|_)(ts|at)$|时间|日", column.name, re.IGNORECASE)
    return column.time_share() >= 0.9 and bool(has_time_name or not _is_number(column))


def _is_number(column: Sampled) -> bool:
    return column.share(r"^-?[\d.]+$") > 0.9


def _is_named_as_id(column: Sampled) -> bool:
    return re.search(r"id$", column.name, re.IGNORECASE) is not None


def _is_label(column: Sampled) -> bool:
    most = 50 if _is_number(column) else _MOST_VALUES
    repeats = 1 <= column.distinct <= min(most, max(len(column.texts) // 2, 10))
    is_measure = column.share(r"^-?\d+\.\d+$") > 0.1 or re.search("quantity|amount|price|bytes", column.name.lower())
    is_short = column.length <= _LONGEST_LABEL and column.share("^https?://") < 0.5
    return repeats and is_short and not is_measure and not _is_time(column)


def _dimension(column: str) -> str | dict[str, str]:
    """Return the column as a dimension. It is renamed if an expression could not use its own name."""
    name = re.sub(r"\W+", "_", column).strip("_") or "value"
    name += "_name" if name.lower() in RESERVED_DIMENSIONS else ""
    return column if name == column else {name: column}


def _id(sample: Sample, but: list[Sampled | None]) -> Sampled | None:
    taken = {column.name for column in but if column} | {geometries.LAT, geometries.LON}
    others = [column for column in sample.columns if column.name not in taken and column.is_unique]
    named_as_id = next((column for column in others if _is_named_as_id(column)), None)
    return (
        sample.named(_IDS) or named_as_id or next((column for column in others if column.length < _PROSE_LENGTH), None)
    )


def _articles(sample: Sample, body: Sampled) -> list[Line]:
    title = sample.named(_TITLES, lambda column: column.name != body.name)
    text = Line("text", [each.name for each in (title, body) if each], f"{body.length:,.0f} characters on average")
    if found := _id(sample, [title, body]):
        return [Line("id", found.name, "different in each row"), text]
    digest = {"text_md5": f"md5({quote_name(body.name)})"}
    return [Line("id", "text_md5", "no column is an id, so equal texts are one article"), Line("columns", digest), text]


def _coordinates(sample: Sample) -> list[Line] | None:
    if geometries.LAT in sample.all_names:
        return []
    lat = sample.named(LAT_NAMES)
    lon = sample.named(LON_NAMES)
    if not (lat and lon):
        return None
    datum = Line("datum", "wgs84", "not guessed: Chinese maps give gcj02, and Baidu bd09")
    return [Line("lat", lat.name, "chosen by its name"), Line("lon", lon.name), datum]


def _places(sample: Sample) -> dict[str, list[Line]]:
    coordinates = _coordinates(sample)
    found = _id(sample, [sample.named(names) for names in (_NAMES, _ADDRESSES, _PHONES, LAT_NAMES, LON_NAMES)])
    if coordinates is None or not (found or not _merchants(sample)):
        return {}
    found = found or sample.named(_NAMES) or sample.columns[0]
    used = {found.name, *(line.value for line in coordinates), *(field.name for field in geometries.FIELDS)}
    kept = [column.name for column in sample.columns if column.name not in used and not column.is_array]
    kept = [name for name in kept if name.lower() not in PLACE_COLUMNS and not name.startswith(("_", "."))]
    reason = f"{found.distinct:,} different values"
    return {"places": [Line("id", found.name, reason), *coordinates, Line("keep", kept[:_MOST_DIMENSIONS])]}


def _merchants(sample: Sample) -> dict[str, list[Line]]:
    fields = {"name": sample.named(_NAMES), "address": sample.named(_ADDRESSES), "phone": sample.named(_PHONES)}
    if not (fields["name"] and (fields["address"] or fields["phone"])):
        return {}
    fields["id"] = sample.named(_IDS)
    lines = [Line(key, column.name, "chosen by its name") for key, column in fields.items() if column]
    is_chinese = fields["name"].share(r"\p{Han}") > 0.5
    country = Line("country", "CN" if is_chinese else "US", "a weak guess, for phone numbers without a country code")
    return {"merchants": [country], "merchants.sources.own": lines + (_coordinates(sample) or [])}
