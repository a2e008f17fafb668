"""The `sketchlake` command. Each subcommand imports its code only when it runs, so that the start is fast."""

import atexit
import gc
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from sketchlake.arrays.pandas_loading import postpone_pandas
from sketchlake.cli import articles, audiences, init, jobs, merchants, output, places, project, recommendations
from sketchlake.engine import prefer_installed_pyspark
from sketchlake.errors import UserError

app = typer.Typer(
    help="Audiences, similar articles, nearby places and matched merchants, from Spark jobs to Delta tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata  # It is slow to import.

        print(f"sketchlake {metadata.version('sketchlake')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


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
    "Questions (no Java needed)",
    audiences.count,
    audiences.retention,
    audiences.reach,
    audiences.segments,
    audiences.profile,
    audiences.save,
    audiences.saved,
    audiences.clusters,
    audiences.overlaps,
    recommendations.recommendations,
    articles.related,
    articles.duplicates,
    places.nearby,
    project.tables,
    project.runs,
)
_register(
    "Merchants (no Java needed)",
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
    """Logs to the current `sys.stderr`. A progress bar replaces that stream while it runs, so it cannot be stored."""

    def emit(self, record: logging.LogRecord) -> None:
        print(
            ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(),
            file=sys.stderr,
            flush=True,
        )


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. The exit status is 0 for success, 2 for a problem that the user can fix, and 1 otherwise."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads that nothing here uses
    # The imported libraries create very many objects. Garbage collection of them, during the run and at exit, would
    # take half a second.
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
    """Run a job with this process's arguments. Each script in `jobs/` only calls this function."""
    prefer_installed_pyspark()
    main([name, *sys.argv[1:]])
