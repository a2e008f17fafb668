"""The `nearby-join` job: the places near each of many trips.

Tasks read the stops, and send each to the files of `places` that its circle reaches (`routing`). The tasks for a file
read it, find the pairs (`pairing`) and write them. With a limit, a last step picks each trip's nearest places from all
files (`nearest_few`). docs/methods/nearby.md has the method.
"""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import group, hash_texts, numbers, scramble
from sketchlake.engine.channels import Inbox, Outbox, columns_of
from sketchlake.engine.seam import Workload, task_number
from sketchlake.errors import UserError
from sketchlake.geo import cover, geohash, sphere
from sketchlake.places.jobs.nearest_few import NearestFew
from sketchlake.places.jobs.pairing import near_places
from sketchlake.places.jobs.place_tree import PlaceTree, place_tree
from sketchlake.places.jobs.routing import STOPS, StopRouting, degrees_of, sort_by_trip
from sketchlake.places.jobs.trips import Trips
from sketchlake.places.questions.nearby import check_limit, checked_radius
from sketchlake.places.stop_files import StopColumns
from sketchlake.places.store import Effort, PlaceStore, degrees, groups_in_ranges
from sketchlake.places.tables import LEG, NEARBY_PLACES, PLACES
from sketchlake.sources.accounting import RowAccount, is_blank
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Batch, Source
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.reader import result_table
from sketchlake.warehouse.row_groups import count_rows, read_groups
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.writer import TableWriter

MOST_PAIRS = 10_000_000_000
_SAMPLED_STOPS = 15
_RANGES_OF_A_SAMPLED_STOP = 8
_PLACE_BYTES_AT_ONCE = 64 << 20
_PLACES_PER_LEG = 50
_ROW_BITS = 40  # A stop's `order` has the number of its task above these bits, and its row in that task below.


class _TaskSummary(NamedTuple):
    """What a task that has read stops tells the driver."""

    task: int
    rows: int
    sample: list[list[float]]  # a random rank, a latitude and a longitude for each sampled stop


def nearby_join(
    run: Run, source: Source, columns: StopColumns, radius: float, along: bool, limit: int | None
) -> dict[str, int]:
    radius = checked_radius(radius)
    check_limit(limit)
    if along and not columns.trip:
        raise UserError(
            "--along joins the stops of each trip, but the stops have no column `trip`. Name that column with --trip. "
            "For a single route, use `nearby --along`."
        )
    store = PlaceStore(result_table(run.warehouse, PLACES, "places"))
    contract = _result_contract(store, along)
    run.will_write(contract, REJECTS)
    engine = run.engine(source.workload, Workload(sum(file.size for file in store.snapshot.files)))
    routing = StopRouting.of(store, radius, along, engine.cores)

    scanned = scan(engine, "stops", source, functools.partial(_send_stops, columns, routing), run.step)
    run.reject(scanned.rejects)
    scanned.tally.report(source)
    origin = hashlib.sha256(source.config.origin.encode()).hexdigest()[:32]
    _refuse_collapse(run, origin, scanned.tally.accepted)
    summaries = sorted(_TaskSummary(*summary) for summary in scanned.summaries)
    _refuse_too_many_pairs(store, summaries, scanned.tally.accepted, radius)

    joiner = _Joiner(routing, offsets_of(np.array([summary.rows for summary in summaries], np.int64)), limit)
    writer = run.writer(contract)
    with run.step("join", "Joining stops to places"):
        stops = scanned.messages.gather(routing.parts, routing.send_whole_trips) if along else scanned.messages
        if limit is None:
            written = stops.gather(routing.parts, functools.partial(joiner.write_all, writer))
        else:
            nearest = NearestFew(contract.schema, limit, routing.parts)
            pairs = stops.gather(routing.parts, functools.partial(joiner.send_nearest, nearest))
            written = pairs.gather(routing.parts, functools.partial(nearest.write, writer))
        run.write(Write(contract), written=written)
    counts = {"stops": scanned.tally.accepted, "pairs": run.table(contract).rows}
    run.finish(scanned.tally.counts() | counts | {"places_version": store.snapshot.version}, settings=origin)
    return counts


def _result_contract(store: PlaceStore, along: bool) -> Contract:
    """Encoding the result is most of the job's work, so it gets only the dictionaries and statistics that are useful.

    Nearby rows repeat the same values, which compression removes at half the cost of a dictionary. Rows are in the
    order of the map, so the least and greatest id or name of a row group would let no reader skip it.
    """
    contract = NEARBY_PLACES.with_kept(store.snapshot.contract.kept)
    if along:
        contract = contract.with_optional(*LEG)
    fields = [field for field in contract.schema if field.name != "trip"]
    texts = tuple(field.name for field in fields if field.type == pa.string())
    return replace(contract, distinct=tuple(field.name for field in fields), prose=texts)


def _send_stops(columns: StopColumns, routing: StopRouting, batches: Iterator[Batch], account: RowAccount) -> Outbox:
    task = task_number()
    rows = 0
    sample = np.empty((0, 3))
    for batch in batches:
        usable = ~is_blank(batch)
        account.skip(~usable, "empty row")
        order = (task << _ROW_BITS) + rows + np.cumsum(usable) - 1
        rows += int(usable.sum())
        ids = dict.fromkeys(("trip", "stop"), pa.nulls(len(usable), pa.string()))
        for name, column in (("trip", columns.trip), ("stop", columns.id)):
            if column:
                ids[name], usable = account.usable_ids(batch, column, columns.untyped, usable, name)
        points = columns.point.read(batch)
        usable = account.reject_each(batch, usable, points.faults.items())
        position = {"lat": points.lat, "lon": points.lon, "vertex": columns.vertices(batch)}
        stops = pa.record_batch(ids | position | {"order": order}).filter(usable)
        yield from routing.send(stops, _trip_keys(stops))
        sample = _add_to_sample(sample, stops)
    account.summary = task, rows, sample.tolist()


def _trip_keys(stops: pa.RecordBatch) -> Array:
    """A hash of each stop's trip. Without a column of trips, each stop is its own trip."""
    return scramble(numbers(stops["order"])) if stops["trip"].null_count else hash_texts(stops["trip"])


def _add_to_sample(sample: Array, stops: pa.RecordBatch) -> Array:
    """The sample is the stops with the lowest random ranks."""
    sample = np.concatenate([sample, np.stack([scramble(numbers(stops["order"])), *degrees_of(stops)], axis=1)])
    if len(sample) <= _SAMPLED_STOPS:
        return sample
    return sample[np.argpartition(sample[:, 0], _SAMPLED_STOPS)[:_SAMPLED_STOPS]]


def _refuse_collapse(run: Run, origin: str, stops: int) -> None:
    """A different file of stops is a different question, so it may be much smaller. But it must not be empty."""
    previous = run.previous()
    if previous and (previous["settings"] == origin or not stops):
        run.refuse_collapse("The input", stops, previous["counts"]["stops"], "stops")


def _refuse_too_many_pairs(store: PlaceStore, summaries: list[_TaskSummary], stops: int, radius: float) -> None:
    """Refuses if most sampled stops have more than their share of the allowed pairs."""
    allowed = MOST_PAIRS // max(stops, 1)
    if store.snapshot.rows <= allowed:
        return
    sample = sorted(stop for summary in summaries for stop in summary.sample)[:_SAMPLED_STOPS]
    undecided = len(sample)
    crowded = 0
    for _, lat, lon in sample:
        if 2 * (crowded + undecided) <= len(sample):
            return
        crowded += _has_more_places(store, lat, lon, radius, allowed)
        undecided -= 1
    if 2 * crowded > len(sample):
        raise UserError(
            f"Most of the {stops:,} stops have over {allowed:,} places within {radius:,g} m, which would pass the "
            f"limit of {MOST_PAIRS:,} pairs. Use a smaller --radius, or fewer stops."
        )


def _has_more_places(store: PlaceStore, lat: float, lon: float, radius: float, allowed: int) -> bool:
    point = sphere.vectors(np.array([lat]), np.array([lon]))
    ranges = cover.cover(sphere.Legs(point, point), radius, _RANGES_OF_A_SAMPLED_STOP)
    near = 0
    for rows in store.scan(*cover.unite(ranges), None, Effort()):
        near += int((sphere.between(point, sphere.vectors(*degrees(rows))) <= radius).sum())
        if near > allowed:
            return True
    return False


@dataclass(frozen=True)
class _Joiner:
    """Its methods run in the tasks that read the files of `places`."""

    routing: StopRouting
    first_rows: Array  # for each task that has read stops, the number of its first row in the whole input
    limit: int | None

    def write_all(self, writer: TableWriter, inbox: Inbox) -> Outbox:
        return writer.write(
            rows for file, stops, offsets in self._by_file(inbox) for rows, _ in self._pairs(file, stops, offsets)
        )

    def send_nearest(self, nearest: NearestFew, inbox: Inbox) -> Outbox:
        for file, stops, offsets in self._by_file(inbox):
            trip_keys = _trip_keys(stops)
            for rows, stop_numbers in self._pairs(file, stops, offsets):
                yield from nearest.send(rows, trip_keys[stop_numbers])

    def _by_file(self, inbox: Inbox) -> Iterator[tuple[DataFile, pa.RecordBatch, Array]]:
        """Each file, its stops sorted by trip, and the offset of each trip."""
        received = inbox[STOPS]
        order, starts = group(numbers(received["file"]), len(self.routing.files))
        for file in np.flatnonzero(np.diff(starts)):
            yield self.routing.files[file], *sort_by_trip(received.take(order[starts[file] : starts[file + 1]]))

    def _pairs(self, file: DataFile, stops: pa.RecordBatch, offsets: Array) -> Iterator[tuple[pa.RecordBatch, Array]]:
        """Rows of the result, and the number of each row's stop."""
        trips = self.routing.trips_of(stops, offsets)
        stop_columns = self._stop_columns(stops)
        for places, tree in _read_places(file, _groups_to_read(file, trips, self.routing.radius)):
            for pairs in near_places(trips, tree, self.routing.radius, self.limit):
                columns = columns_of(stop_columns.take(pairs.stop)) | columns_of(places.take(pairs.place))
                if self.routing.along:
                    columns["leg"] = stop_columns["stop"].take(pairs.leg)
                yield pa.record_batch(columns | {"distance_m": pairs.metres}), pairs.stop

    def _stop_columns(self, stops: pa.RecordBatch) -> pa.RecordBatch:
        ids = stops["stop"]
        if ids.null_count:  # The input has no ids, so a stop is named by its row number.
            order = numbers(stops["order"])
            ids = pa.array(self.first_rows[order >> _ROW_BITS] + (order & (1 << _ROW_BITS) - 1)).cast(pa.string())
        return pa.record_batch({"trip": stops["trip"], "stop": ids, "stop_lat": stops["lat"], "stop_lon": stops["lon"]})


def _groups_to_read(file: DataFile, trips: Trips, radius: float) -> Sequence[int]:
    """Many legs reach almost every row group, so testing them would cost more time than it saves."""
    if len(trips.legs) * _PLACES_PER_LEG > file.rows:
        return range(len(count_rows(file)))
    return groups_in_ranges(file, *cover.unite(trips.cover(radius)))


def _read_places(file: DataFile, groups: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, PlaceTree]]:
    """The columns that the result needs, and a search tree over the same places.

    Another tool may have compacted the table into large files in another order. So a file is read piece by piece, and
    a piece is sorted if it needs to be.
    """
    columns = [name for name in file.schema.names if name != "geohash"]
    for table in filter(len, read_groups(file, groups, columns, _PLACE_BYTES_AT_ONCE)):
        places = table.combine_chunks().to_batches()[0]
        codes = geohash.encode(*degrees_of(places))
        if (codes[1:] < codes[:-1]).any():
            places = places.take(np.argsort(codes))
            codes.sort()
        yield places.drop_columns(["lat", "lon"]), place_tree(sphere.vectors(*degrees_of(places)), codes)
