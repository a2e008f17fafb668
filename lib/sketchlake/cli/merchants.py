"""The commands about merchants."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sketchlake.cli.options import DEFAULT_CONFIG, ConfigFile, Json, Limit, Who
from sketchlake.cli.output import show, show_found
from sketchlake.config_file import load_config
from sketchlake.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

    from sketchlake.merchants.decisions import Action
    from sketchlake.merchants.questions.queries import MerchantQueries

log = logging.getLogger(__name__)

Record = Annotated[str, typer.Argument(metavar="SOURCE:ID", help="A record: the name of its source, and its id.")]
MerchantId = Annotated[str, typer.Argument(help="An id from the table `merchants`.")]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="The reason for the decision.")]
Area = Annotated[str | None, typer.Option(metavar="GEOHASH", help="Only in this area. See `coverage --areas`.")]
Sheet = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the rows to this .xlsx or .csv file.")]
ShopField = Annotated[str | None, typer.Option(help="This field of the new shop. With --file, its column.")]
_LABELS = typer.Option(
    metavar="FILE", help="Labelled pairs, with the columns source_a, id_a, source_b, id_b and match."
)
_SHOWN = 50
_IN_A_SHEET = 10_000


def _open_queries(config: Path) -> "MerchantQueries":
    from sketchlake.merchants.questions.queries import MerchantQueries

    return MerchantQueries(load_config(config))


def explain(one: Record, other: Record, config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show why two merchant records do or do not match."""
    found = _open_queries(config).explain(one, other)
    if as_json:
        return show([asdict(found)], as_json)
    a, b = found.records
    for record in found.records:
        record["position"] = None if record["lat"] is None else f"{record['lat']:.6f},{record['lon']:.6f}"
    parts = [part for part in a if part not in ("record", "lat", "lon") and (a[part] or b[part])]
    show([{"": part, a["record"]: a[part], b["record"]: b[part]} for part in parts], False)
    print()
    show([found.scores | {"distance_m": found.distance_m, "on its own": found.own_score, "score": found.score}], False)
    print()
    details: dict[str, Any] = {
        "routes": found.routes or "none",
        "reasons": found.reasons,
        "decisions": found.decisions,
        "lost at": found.stage,
    }
    return show([{"verdict": name, found.verdict: text} for name, text in details.items() if text], False)


def lookup(
    name: Annotated[str | None, typer.Option(help="The new shop's name. With --file, its column.")] = None,
    address: ShopField = None,
    phone: ShopField = None,
    category: ShopField = None,
    website: ShopField = None,
    brand: ShopField = None,
    postcode: ShopField = None,
    at: Annotated[
        str | None, typer.Option(metavar="LAT,LON", help="Its location. With --file, its two columns.")
    ] = None,
    datum: Annotated[
        Literal["wgs84", "gcj02", "bd09"] | None, typer.Option(help="The datum of the locations. By default wgs84.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(help="A file of shops. Columns that are named like the options above are found automatically."),
    ] = None,
    encoding: Annotated[str, typer.Option(help="The encoding of --file, if it is CSV.")] = "utf-8",
    out: Sheet = None,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Find the known merchants that match a new shop, or the best match for each shop of a file."""
    if not file and (name is None or out):
        raise UserError("Give one shop with --name, or a list of them with --file. Only a list is written to --out.")
    if file and out and out.resolve() == file.resolve():
        raise UserError(f"--out would replace {file}. Name another file.")
    texts = {"name": name, "address": address, "phone": phone, "category": category, "website": website}
    texts |= {"brand": brand, "postcode": postcode}
    queries = _open_queries(config)
    others = {each.datum for each in queries.settings.section.sources.values()} - {"wgs84"}
    if (at or file) and not datum and others:
        log.info("Points are read as WGS84. For those of your sources, add --datum %s.", " or ".join(sorted(others)))
    if file:
        lat, _, lon = (at or "").partition(",")
        found = queries.lookup_file(file, texts | {"lat": lat.strip(), "lon": lon.strip()}, datum or "wgs84", encoding)
        _show_or_write(found, out, as_json, ["name", "decision", "score", "merchant_id", "name_known"], "shops")
    else:
        advice = "" if address or phone or at else " A common name needs --address, --phone or --at."
        show_found(queries.lookup(texts, at, datum or "wgs84"), as_json, f"No known merchant is like it.{advice}")


def _show_or_write(table: "pa.Table", out: Path | None, as_json: bool, columns: list[str], what: str) -> None:
    from sketchlake.merchants.questions.spreadsheets import write_table

    if out:
        write_table(table, out)
        show([{what: len(table), "out": str(out)}], as_json)
    else:
        show_found(table.to_pylist(), as_json, f"There are no {what}.", columns)


def leads(
    missing_from: Annotated[str, typer.Option(metavar="SOURCE", help="The source that does not have them.")],
    area: Area = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"The most rows. By default {_SHOWN}, or all with --out or --json.")
    ] = None,
    out: Sheet = None,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """List the merchants that one source does not have."""
    is_preview = not (limit or out or as_json)
    found, total = _open_queries(config).counted_leads(missing_from, _SHOWN if is_preview else limit, area)
    if is_preview and total > _SHOWN:
        log.info("These are %d of %s leads. --out writes them all.", _SHOWN, f"{total:,}")
    _show_or_write(found, out, as_json, ["name", "category", "district", "address", "phones", "under_review"], "leads")


def chains(
    pattern: Annotated[str, typer.Argument(help="Text that the brand must contain.")] = "",
    area: Area = None,
    limit: Limit = _SHOWN,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """List the largest chains, with their branches and their share of the merchants."""
    show_found(_open_queries(config).chains(pattern, area, limit), as_json, "There is no such chain.")


def branches(
    brand: Annotated[str, typer.Argument(help="A brand, or a chain's id.")],
    area: Area = None,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """List a chain's branches."""
    found = _open_queries(config).branches(brand, area)
    show_found(found, as_json, "It has no branch there.", ["merchant_id", "name", "address", "sources"])


def parts(merchant_id: MerchantId, config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show the larger place that a merchant is part of, and the merchant's own parts."""
    show_found(_open_queries(config).parts(merchant_id), as_json, "It has no parts, and is a part of nothing.")


def _decide(
    action: "Action", config: Path, as_json: bool, one: str, other: str, who: str | None, note: str | None
) -> None:
    decision = _open_queries(config).decide(action, one, other, who, note)
    columns = ["action", "source_a", "id_a", "source_b", "id_b", "who", "at"]
    show_found([decision] if decision else [], as_json, "That decision is in force already.", columns)
    if decision:
        log.info("It takes effect in the next run of `sketchlake merchants`.")


def bind(
    one: Record,
    other: Record,
    config: ConfigFile = DEFAULT_CONFIG,
    who: Who = None,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Decide that two records are the same merchant, whatever their score is."""
    _decide("bind", config, as_json, one, other, who, note)


def unbind(
    one: Record,
    other: Record,
    config: ConfigFile = DEFAULT_CONFIG,
    who: Who = None,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Decide that two records are different merchants. Matches with other records cannot join them either."""
    _decide("unbind", config, as_json, one, other, who, note)


def undo(
    one: Record,
    other: Record,
    config: ConfigFile = DEFAULT_CONFIG,
    who: Who = None,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Withdraw the decision on two records."""
    _decide("undo", config, as_json, one, other, who, note)


def review(
    config: ConfigFile = DEFAULT_CONFIG,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=1_000_000, help=f"The most pairs. By default {_SHOWN}, or {_IN_A_SHEET:,} with --out."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an .xlsx or .csv file to fill in.")] = None,
    answers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record the answers of a filled-in file.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="The encoding of --answers, if it is CSV.")] = "utf-8",
    area: Area = None,
    who: Who = None,
    as_json: Json = False,
) -> None:
    """List the doubtful pairs and merges, most useful first, or write them to a spreadsheet for review."""
    from sketchlake.merchants import decisions
    from sketchlake.merchants.questions import review as sheets

    queries = _open_queries(config)
    if answers:
        given = sheets.read_answers(queries, answers, who, encoding)
        actions = [decision.action for decision in decisions.record(queries.config.warehouse, given)]
        show([{"answers": len(given), "bound": actions.count("bind"), "unbound": actions.count("unbind")}], as_json)
    if out:
        sheets.write_sheet(found := queries.review(limit or _IN_A_SHEET, area), out)
        log.info(
            "Wrote %d pairs to %s. Answer yes or no, then run `sketchlake review --answers FILE`.", len(found), out
        )
    elif not answers:
        rows = [vars(doubt) | doubt.records() for doubt in queries.review(limit or _SHOWN, area)]
        show_found(
            rows,
            as_json,
            "No pair needs review.",
            ["score", "merged", "record_a", "name_a", "record_b", "name_b", "reasons"],
        )


def evaluate(labels: Annotated[str, _LABELS], config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Measure the last run against labelled pairs: precision, recall, F1, and each route's recall."""
    measures = _open_queries(config).evaluate(labels)
    show([measures] if as_json else [{"measure": name, "value": value} for name, value in measures.items()], as_json)


def train(
    labels: Annotated[str | None, _LABELS] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="The model file. By default, the one that the next run uses.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a model on your labelled pairs and on the recorded decisions."""
    from sketchlake.merchants.questions import training

    loaded = load_config(config)
    found = training.train(loaded, labels, out)
    show([found] if as_json else [{"measure": name, "value": value} for name, value in found.items()], as_json)
    if not found["is_better"]:
        log.info("It is not clearly better than the model in use, which stays. More labels may change that.")
    elif loaded.merchants and loaded.merchants.scorer == "rules":
        log.info('Remove `scorer = "rules"` from [merchants] to use it.')
    elif not found["installed"]:
        log.info("Set `model` in [merchants] to use it.")
    else:
        log.info("The next run uses it. Delete the file to go back.")


def history(merchant_id: MerchantId, config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show what happened to a merchant id. If the id is retired, show the id that replaced it."""
    show(list(map(vars, _open_queries(config).history(merchant_id))), as_json)


def coverage(
    config: ConfigFile = DEFAULT_CONFIG,
    areas: Annotated[bool, typer.Option("--areas", help="Show each area of about 5 km, largest first.")] = False,
    as_json: Json = False,
) -> None:
    """Show the share of all merchants that each source lists."""
    show_found(_open_queries(config).coverage(areas), as_json, "There are no merchants.")
