"""The `sketchlake` command. Each command imports what it needs when it runs, so that `count` starts fast."""

import atexit
import gc
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence

import typer

from sketchlake.arrays.pandas_loading import postpone_pandas
from sketchlake.cli import (
    articles,
    audiences,
    init,
    jobs,
    merchants,
    output,
    places,
    project,
    recommendations,
    similarity,
)
from sketchlake.engine import prefer_installed_pyspark
from sketchlake.errors import UserError

app = typer.Typer(
    help="Audiences, similar articles, nearby places and matched merchants, from Spark jobs to Delta tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _register(panel: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=panel)(command)


_register("Getting started", project.demo, init.init, project.check, project.serve)
_register(
    "Jobs",
    jobs.sketch,
    jobs.export,
    jobs.lookalike,
    jobs.overlap,
    jobs.recommend,
    jobs.cluster,
    jobs.articles,
    jobs.dedupe,
    jobs.places,
    jobs.nearby_join,
    jobs.merchants,
    jobs.publish,
    jobs.maintain,
    jobs.erase,
    jobs.register,
    jobs.run,
)
_register(
    "Questions, without a JVM",
    audiences.count,
    audiences.retention,
    audiences.reach,
    audiences.segments,
    audiences.profile,
    audiences.save,
    audiences.saved,
    similarity.clusters,
    audiences.overlaps,
    recommendations.recommendations,
    articles.related,
    articles.duplicates,
    places.nearby,
    project.tables,
    project.runs,
)
_register(
    "Merchants, without a JVM",
    merchants.lookup,
    merchants.explain,
    merchants.review,
    merchants.bind,
    merchants.unbind,
    merchants.undo,
    merchants.history,
    merchants.coverage,
    merchants.leads,
    merchants.chains,
    merchants.branches,
    merchants.parts,
    merchants.evaluate,
    merchants.train,
)


class _StandardError(logging.Handler):
    """It looks the stream up each time, because a progress bar swaps it to keep its own line."""

    def emit(self, record: logging.LogRecord) -> None:
        print(
            ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(),
            file=sys.stderr,
            flush=True,
        )


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 2 for a mistake that the user can mend, and 1 for anything else."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads that nothing here uses
    # The libraries are very many objects. Searching them for garbage, now and at the exit, takes half a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if arguments is None:  # the process is the command, and not a script that calls it
        postpone_pandas()
    output.allow_any_text()
    log = logging.getLogger("sketchlake")
    log.setLevel(logging.INFO)
    log.handlers = [_StandardError()]
    try:
        app(arguments, prog_name="sketchlake")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        if not re.search("No space left on device|Disk quota exceeded", str(error)):
            raise
        print(f"Error: A disk is full: {error}. Free some space and run it again.", file=sys.stderr)
        sys.exit(2)


def job(name: str) -> None:
    """The whole of a spark-submit script."""
    prefer_installed_pyspark()
    main([name, *sys.argv[1:]])
