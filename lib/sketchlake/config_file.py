"""Reads a config file, and reports all of its mistakes together."""

import functools
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sketchlake.config import Config, Login
from sketchlake.database_urls import holds_secret, is_secret_name
from sketchlake.errors import Mistakes, UserError, near_spellings, suggestion

_NAMED_SOURCES = (("merchants", "sources"), ("events", "lookups"))


def load_config(
    given: str | os.PathLike[str] | Mapping[str, Any], check_inputs: Callable[[Config], object] | None = None
) -> Config:
    """Read and validate a config. It is a file, or a dict whose paths are relative to the working folder.

    If some keys are wrong, `check_inputs` still runs on the rest of the config. So the user sees wrong keys and wrong
    columns in one report.
    """
    if isinstance(given, Mapping):
        raw = _as_in_toml(given)
        context = {"folder": Path.cwd()}
    else:
        raw = _read_toml(Path(given))
        context = {"folder": Path(given).absolute().parent, "file": Path(given).absolute()}
    try:
        return Config.model_validate(raw, context=context)
    except ValidationError as invalid:
        errors = invalid.errors()
    # A misspelt required key gives two errors, "unknown" and "missing". Report only the first.
    corrected = {(*error["loc"][:-1], key) for error in errors for key in _intended_key(error)}
    problems = [_explain(e) for e in errors if not (e["type"] == "missing" and e["loc"] in corrected)]
    if check_inputs:
        try:
            check_inputs(Config.model_validate(_without_wrong_keys(raw, errors), context=context))
        except ValidationError:
            pass  # Too much of the config is wrong to find the input.
        except UserError as more:
            problems += more.problems
    raise Mistakes(problems)


def _as_in_toml(value: Any) -> Any:
    """Return a copy that has only TOML's types. Paths become text, tuples become lists, and None values are dropped."""
    if isinstance(value, Mapping):
        return {key: _as_in_toml(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return list(map(_as_in_toml, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(
            f"Cannot read the config {path}: {error.strerror}. "
            "Name one with -c FILE, or write one with `sketchlake init`."
        ) from None
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML in UTF-8: {error}") from None


def _valid_keys(section_path: tuple[int | str, ...]) -> list[str]:
    section: Any = Config
    for key in section_path:
        if get_origin(section) is dict:  # a dict of sections whose names the user chooses
            section = get_args(section)[1]
        else:
            annotation = section.model_fields[str(key)].annotation
            section = annotation if get_origin(annotation) is dict else next(iter(get_args(annotation)), annotation)
    return list(section.model_fields)


def _intended_key(error: ErrorDetails) -> list[str]:
    if error["type"] != "extra_forbidden" or is_secret_name(str(error["loc"][-1])):
        return []
    return near_spellings(str(error["loc"][-1]), _valid_keys(error["loc"][:-1]))


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    match error["type"]:
        case "extra_forbidden":
            name = str(error["loc"][-1])
            if len(error["loc"]) > 1 and name in Config.model_fields:
                return f"{key}: unknown key here. Move it to the top of the file, above every [section]."
            if is_secret_name(name):
                return f"{key}: passwords stay out of the config. Name an environment variable in `password_env`."
            return f"{key}: unknown key. {suggestion(name, _valid_keys(error['loc'][:-1]))}"
        case "missing":
            return f"{key}: this key is required. Add it."
        case "value_error":
            message = error["msg"].removeprefix("Value error, ")
            return f"{key}: {message.replace(repr(error['input']), _described_input(error))}"
        case "model_type":
            return f"{key}: this is a section. Write it as [{key}], with its keys below."
    return f"{key}: {error['msg'].replace('Input should', 'should')}, not {_described_input(error)}."


def _described_input(error: ErrorDetails) -> str:
    """Return the wrong value for use in a message, unless it may contain a secret."""
    value = error["input"]
    if isinstance(value, dict | list):
        return "this table" if isinstance(value, dict) else "this list"
    if error["loc"][-1] in Login.model_fields or holds_secret(str(value)):
        return "this value"
    return repr(value)


def _without_wrong_keys(raw: dict[str, Any], errors: list[ErrorDetails]) -> dict[str, Any]:
    """Return the config with its misspelt keys corrected, and its other wrong keys left out."""
    for error in errors:
        if error["type"] == "missing":
            continue
        *sections, key = error["loc"][: 4 if error["loc"][:2] in _NAMED_SOURCES else 2]
        section = functools.reduce(lambda table, name: table.get(str(name), {}), sections, raw)
        value = section.pop(str(key), None)
        for intended in _intended_key(error):
            section.setdefault(intended, value)
    return {"warehouse": "."} | raw
