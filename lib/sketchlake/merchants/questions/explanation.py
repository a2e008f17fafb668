"""`explain`: why two records do or do not match."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import KeySet, find, numbers
from sketchlake.errors import UserError
from sketchlake.merchant_fields import ADDED, CONFIGURED
from sketchlake.merchants import decisions
from sketchlake.merchants.batches import changed
from sketchlake.merchants.matching import blocks, recall
from sketchlake.merchants.matching.identity import id_texts
from sketchlake.merchants.matching.model import PLAUSIBLE
from sketchlake.merchants.matching.rules import FIELD_SCORES, NEVER_A_MATCH, REASON, reason_lists
from sketchlake.merchants.parsing import names as roles
from sketchlake.merchants.parsing.cleaning import readable
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.parsing.phones import KIND_NAMES, KIND_SHIFT
from sketchlake.merchants.parsing.regions import region_name
from sketchlake.merchants.questions.catalog import Catalog, RecordName
from sketchlake.merchants.questions.local import compare
from sketchlake.merchants.tables import MERCHANT_PAIRS, MERCHANT_SCORES

_ROLES = {
    "region": roles.REGION,
    "brand": roles.BRAND,
    "dishes": roles.DISH,
    "branch": roles.BRANCH,
    "noise": roles.NOISE,
}


@dataclass(frozen=True)
class Explanation:
    match: bool  # whether they are one merchant, as of the last run
    stage: str | None  # where the pair was lost: clean, recall, score, resolve or decision
    verdict: str
    score: float
    own_score: float  # before their other candidates are taken into account
    scores: dict[str, float | None]
    distance_m: float | None
    routes: list[str]
    reasons: list[str]
    decisions: list[str]
    records: list[dict[str, Any]]


def parses(parser: Parser, records: pa.RecordBatch) -> list[dict[str, Any]]:
    """The parts of each record's name, address and phones, as text."""
    parsed = parser.parse(records)
    names = parsed.names
    addresses = parsed.addresses
    found = []
    for row, record in enumerate(records.to_pylist()):
        name, address = (np.arange(*each.offsets[row : row + 2]) for each in (names, addresses))
        parts: dict[str, Any] = {"name": record["name"], "other_names": record["other_names"]}
        for part, role in _ROLES.items():
            own = name[names.roles[name] == role]
            parts[part] = readable(names.symbols[own], names.starts[own], every_word=part in ("dishes", "noise"))
        road = address[slice(*addresses.road_spans[row])]
        number = int(addresses.numbers[row])
        after = address[addresses.road_spans[row, 1] :]
        numbered = [place for place in (*after, *address) if readable(addresses.symbols[[place]]) == str(number)][:1]
        parts |= {"address": record["address"], "address_region": region_name(int(addresses.regions[row]))}
        parts |= {
            "road": readable(addresses.symbols[road], addresses.starts[road]),
            "number": str(number) * (number >= 0),
        }
        numbered += [
            place + 1 for place in numbered if place + 1 in address and addresses.symbols[place + 1] == ord("号")
        ]
        rest = np.setdiff1d(address, [*road, *numbered]).astype(np.int64)
        parts["landmark"] = readable(addresses.symbols[rest], addresses.starts[rest])
        phones = zip(record["phones"], record["lines"], strict=True)
        parts["phones"] = [f"{text} ({KIND_NAMES[line >> KIND_SHIFT]})" for text, line in phones]
        parts |= {f"given_{name}": record[name] for name in CONFIGURED if name in ADDED}
        found.append(
            {part: text or None for part, text in parts.items()} | {"lat": record["lat"], "lon": record["lon"]}
        )
    return found


def _number(value: float) -> float | None:
    return None if np.isnan(value) else value


def explain(catalog: Catalog, one: RecordName, other: RecordName) -> Explanation:
    known = catalog.known([one, other])
    keys = catalog.keys_of([one, other])
    settings = catalog.settings
    if keys[0] == keys[1]:
        raise UserError("That is one record twice. Name two.")
    records = catalog.take(keys)
    records = changed(records.take(find(records["key"], keys)), fresh=True)
    merchants = catalog.registered(keys, "merchant")
    found = compare(settings, catalog.parser, records, recall.candidates(records, settings.sides(records))).pairs
    pair = recall.Candidates(keys.min(keepdims=True), keys.max(keepdims=True), np.zeros(1, np.int8))
    features = compare(settings, catalog.parser, records, pair, screens=False).features
    scored = settings.model.scored(features, pair.a, pair.b, least=-np.inf)
    own = scored.to_pylist()[0]
    score = _score(catalog, scored)
    routes = [name for place, name in enumerate(blocks.ROUTES) if found.routes.sum() >> place & 1]
    first, second = sorted(known)
    stored = catalog.table(MERCHANT_PAIRS).select(
        {"source_a": first.source, "id_a": first.id, "source_b": second.source, "id_b": second.id}
    )
    reasons = stored[0]["reasons"] if stored else reason_lists(numbers(scored["reason_bits"]))[0].as_py()
    decided, grounds = decisions.in_force(catalog.config.warehouse).between(first.lineage, second.lineage)
    is_match = bool(merchants[0] == merchants[1])
    if is_match:
        stage = None
        verdict = "They are one merchant" + (", until the next run unbinds them." if decided == "unbind" else ".")
    elif decided:
        stage = "decision"
        verdict = "A person has kept them apart." if decided == "unbind" else "The next run will bind them."
    else:
        stage, verdict = _lost(catalog, records, routes, own["logit"], score, reasons)
    described = zip(known, id_texts(merchants).to_pylist(), parses(catalog.parser, records), strict=True)
    return Explanation(
        is_match,
        stage,
        verdict,
        score,
        float(1 / (1 + np.exp(-own["logit"]))),
        {name: _number(own[f"{name}_score"]) for name in FIELD_SCORES},
        _number(own["distance_m"]),
        routes,
        reasons,
        list(map(str, grounds)),
        [
            {"record": f"{each.source}:{each.id}", "merchant_id": merchant, **parse}
            for each, merchant, parse in described
        ],
    )


def _score(catalog: Catalog, pair: pa.RecordBatch) -> float:
    """The final score, which also depends on the other stored pairs of both records."""
    keys = [pair[side][0].as_py() for side in "ab"]
    sought = KeySet(np.array(keys))

    def of_either_record(rows: pa.RecordBatch) -> Array:
        return np.union1d(*(sought.places_in(rows[side]) for side in "ab"))

    scores = catalog.table(MERCHANT_SCORES)
    rivals = scores.find(["a", "b"], of_either_record, scores.schema.names)
    rivals = rivals.filter((numbers(rivals["a"]) != keys[0]) | (numbers(rivals["b"]) != keys[1]))
    pairs = pa.concat_batches([pair, rivals.cast(pair.schema)])
    records = catalog.files.take(np.append(numbers(pairs["a"]), numbers(pairs["b"])), ["key", "source"])
    sources: Array = catalog.settings.source_numbers(records["source"])
    ends = sources[find(records["key"], np.append(numbers(pairs["a"]), numbers(pairs["b"])))].reshape(2, -1)
    resolver = catalog.settings.resolver
    counts = resolver.may_match(pairs, *ends) | (np.arange(len(pairs)) == 0)
    return float(resolver.scores(pairs.filter(counts), *ends[:, counts])[0])


def _lost(
    catalog: Catalog, records: pa.RecordBatch, routes: list[str], logit: float, score: float, reasons: list[str]
) -> tuple[str, str]:
    """The stage at which a pair was lost, and why."""
    section = catalog.settings.section
    sides = catalog.settings.sides(records)
    if not numbers(records["fields"]).all():
        return "clean", "One of them has a name alone, which is not enough to match."
    if sides[0] == sides[1] != 0:
        return "recall", "They were not compared, because their source is `unique`."
    if not routes:
        one, other = ({block & ~blocks.ROUTE_MASK for block in each} for each in records["blocks"].to_pylist())
        shared = (
            "They share a block, but are too unlike"
            if one & other
            else "They share no block, and are too far apart or too unlike"
        )
        return "recall", f"{shared} to be compared."
    if ruled_out := [text for text in reasons if REASON[text] & NEVER_A_MATCH]:
        return "score", f"Only a person can make them one merchant: {'; '.join(ruled_out)}."
    if logit <= PLAUSIBLE or score < section.review_threshold:
        return "score", f"They were compared, and scored under {section.review_threshold:g}."
    if score < section.match_threshold:
        return "score", f"They scored under {section.match_threshold:g}, and need review."
    cause = next((text for text in reasons if "better match" in text), "their merchants conflict")
    return "resolve", f"They scored enough to match, but {cause}."
