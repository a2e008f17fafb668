"""Writes the text of a guessed config. A comment after each guess gives its reason."""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sketchlake import storage
from sketchlake.checks import check_config
from sketchlake.config import Config, LocatedConfig
from sketchlake.days import ALL_DAYS
from sketchlake.errors import UserError
from sketchlake.first_config import sections
from sketchlake.first_config.sample import Sample
from sketchlake.first_config.sections import Line
from sketchlake.sources.files import list_files

_SNOWPLOW_COLUMNS = 131
_COMMENT_COLUMN = 44


def guessed_config(path: str, folder: Path, reading: dict[str, str | None], date_order: str | None) -> str:
    """Return the text of a config for this folder that has passed `check`.

    `reading` has the keys that the user gave, such as `format`.
    """
    given = {key: value for key, value in reading.items() if value}
    try:
        source = LocatedConfig.model_validate({"path": path, **given})
    except ValidationError as invalid:
        raise UserError(invalid.errors()[0]["msg"].removeprefix("Value error, ")) from None
    is_inside = not storage.is_remote(source.path) and Path(source.path).is_relative_to(folder.resolve())
    shown = Path(source.path).relative_to(folder.resolve()).as_posix() if is_inside else source.path
    keys = [Line(key, value) for key, value in {"path": shown, **given}.items()]
    failure = UserError()
    for text in _candidates(source, keys, date_order):
        try:
            check_config(Config.model_validate(tomllib.loads(text), context={"folder": folder}), ALL_DAYS)
        except UserError as error:
            failure = error
        else:
            return text
    raise failure


def _candidates(source: LocatedConfig, keys: list[Line], date_order: str | None) -> Iterator[str]:
    """Yield configs to try, best first.

    The example for a vendor such as GA4 may not fit, because an export can lack a field. So a general guess comes last.
    """
    if _is_snowplow(source):
        yield _example("snowplow", [key for key in keys if key.key != "format"])
    sample = Sample.of(source, sections.USUAL_NAMES)
    if {"user_pseudo_id", "event_params"} <= set(sample.all_names):
        yield _example("ga4", keys)
    if {"anonymousId", "type"} <= set(sample.all_names):
        yield _example("segment", keys)
    top = [Line("warehouse", "warehouse"), Line("timezone", "UTC", "where a day starts, such as Asia/Tokyo")]
    text = f"# Guessed from the first {sample.rows:,} rows. docs/reference/config.md has all the keys.\n{_written(top)}"
    for name, lines in sections.guess(sample, date_order).items():
        text += f"\n[{name}]\n{_written(lines if name == 'merchants' else keys + lines)}"
    yield text


def _is_snowplow(source: LocatedConfig) -> bool:
    """Snowplow's files have no header. They have a fixed number of columns, and the fourth column is a time."""
    with suppress(UserError, OSError), list_files(source.path)[0].open() as stream:
        cells = stream.read(1 << 18).partition(b"\n")[0].split(b"\t")
        return len(cells) == _SNOWPLOW_COLUMNS and re.match(rb"\d{4}-\d\d-\d\d ", cells[3]) is not None
    return False


def _example(vendor: str, keys: list[Line]) -> str:
    text = (resources.files(__package__) / f"{vendor}.toml").read_text("utf-8")
    return text.replace(f'path = "{vendor}"\n', _written(keys))


def _written(lines: list[Line]) -> str:
    def written(line: Line) -> str:
        text = f"{line.key} = {_toml(line.value)}"
        reason = "".join(sign if sign.isprintable() else " " for sign in line.reason)
        return f"{text:{_COMMENT_COLUMN - 2}}  # {reason}\n" if reason else f"{text}\n"

    return "".join(map(written, lines))


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        keys = (key if re.fullmatch(r"\w+", key, re.ASCII) else _toml(key) for key in value)
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in zip(keys, value.values(), strict=True)) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
