"""Reads a small table that a person has made, such as a file of labels, without an engine."""

from pathlib import Path

from sketchlake import storage
from sketchlake.config import SourceConfig
from sketchlake.errors import Mistakes, UserError
from sketchlake.sources.ids import id_text
from sketchlake.sources.opening import open_source
from sketchlake.sources.source import Malformed, Request

_VERDICTS = dict.fromkeys(("1", "yes", "y", "true", "same", "match", "是", "对", "相同", "同"), True)
_VERDICTS |= dict.fromkeys(("0", "no", "n", "false", "different", "否", "不是", "不同"), False)


def read_rows(what: str, path: str | Path, columns: list[str], encoding: str = "utf-8") -> list[tuple[str | None, ...]]:
    """Return the rows as text. Empty rows are left out."""
    config = SourceConfig.model_validate({"path": storage.absolute(str(path), Path.cwd())}).model_copy(
        update={"encoding": encoding}
    )
    try:
        source = open_source(what, config, Request(columns))
        rows = list[tuple[str | None, ...]]()
    except Mistakes as error:
        if len(error.problems) < len(columns):
            raise
        raise UserError(f"{what}: {config.path} has none of its columns. Name them {', '.join(columns)}.") from None
    for batch in source.local_batches():
        if isinstance(batch, Malformed):
            raise UserError(f"{what}: in {config.path}, a {batch.reason}: {batch.lines[0][:200]}. Fix it.")
        rows += zip(*(id_text([batch.columns[name]], source.untyped).to_pylist() for name in columns), strict=True)
    return [row for row in rows if any(row)]


def verdict(text: str | None) -> bool | None:
    """Read the common ways to write yes and no. Anything else is None."""
    return _VERDICTS.get((text or "").strip().casefold())
