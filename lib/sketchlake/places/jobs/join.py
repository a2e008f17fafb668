"""The `nearby-join` job. Places are never shuffled: each stop goes to the files whose geohashes its circle reaches."""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import dense_ids, group, hash_texts, numbers, positions, scramble
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.seam import Workload, task_number
from sketchlake.errors import UserError
from sketchlake.geo import cover, geohash, sphere
from sketchlake.places.jobs.legs import TripLegs
from sketchlake.places.jobs.nearest_few import NearestFew
from sketchlake.places.jobs.pairing import nearest_stops
from sketchlake.places.questions.nearby import check_limit, checked_radius
from sketchlake.places.stop_files import StopColumns
from sketchlake.places.store import Effort, PlaceStore, degrees
from sketchlake.places.tables import LEG, NEARBY_PLACES, PLACES
from sketchlake.sources.accounting import RowAccount, is_blank
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Batch, Source
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.reader import result_table
from sketchlake.warehouse.row_groups import group_bounds, read_groups
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.writer import TableWriter

MOST_PAIRS = 10_000_000_000
_SAMPLED, _MOST_LANES, _FILES_A_PART = 15, 8, 16
_JOINED_BYTES = 64 << 20
_ROW_BITS = 40  # a stop's `order` is its task's number, and then its row's in that task

_STOPS = Channel(
    "stops",
    file=pa.int32(),
    order=pa.int64(),
    trip=pa.string(),
    stop=pa.string(),
    lat=pa.float64(),
    lon=pa.float64(),
    vertex=pa.int32(),  # its number in a line, or -1 for a point
)


@dataclass(frozen=True)
class _Routes:
    """Where stops go. Each file has several lanes, which share its trips, so that a crowded cell holds up no task."""

    files: list[DataFile]
    least: Array
    most: Array  # of each file and those before it, so that it is in order even if files overlap
    radius: float
    along: bool
    lanes: int
    parts: int

    @classmethod
    def of(cls, store: PlaceStore, radius: float, along: bool, cores: int) -> "_Routes":
        order, lanes = np.argsort(store.least, kind="stable"), min(cores, _MOST_LANES)
        parts = max(min(cores, lanes * len(order)), lanes * len(order) // _FILES_A_PART, 1)
        files = [store.snapshot.files[number] for number in order]
        return cls(files, store.least[order], np.maximum.accumulate(store.most[order]), radius, along, lanes, parts)

    def send(self, stops: pa.RecordBatch, trips: Array) -> Outbox:
        if self.along:  # legs can only be made where a whole trip has been gathered
            return _STOPS.by(trips, self.parts, columns_of(stops) | {"file": np.zeros(len(stops), np.int32)})
        rows, files = self._reached(cover.box_cells(*_degrees(stops), self.radius).ranges())
        return self._to_files(stops.take(rows), trips[rows], files)

    def send_whole_trips(self, inbox: Inbox) -> Outbox:
        """A file needs every stop of a trip that passes it, since any of them may be the nearest to a place."""
        stops, starts = _in_trips(inbox[_STOPS])
        if len(stops):
            trips, files = self._reached(_legs_of(stops, starts).cover(self.radius))
            sizes = np.diff(starts)[trips]
            rows = np.repeat(starts[trips], sizes) + positions(sizes)
            yield from self._to_files(stops.take(rows), hash_texts(stops["trip"])[rows], np.repeat(files, sizes))

    def _reached(self, cells: cover.Ranges) -> tuple[Array, Array]:
        """Each owner of cells, once with each file that they reach."""
        first, end = self.most.searchsorted(cells.low), self.least.searchsorted(cells.high)
        sizes = np.maximum(end - first, 0)
        owners, files = np.repeat(cells.owner, sizes), np.repeat(first, sizes) + positions(sizes)
        once = dense_ids(owners * len(self.files) + files)[1]
        return owners[once], files[once]

    def _to_files(self, stops: pa.RecordBatch, trips: Array, files: Array) -> Outbox:
        parts = (files * self.lanes + trips % self.lanes) % self.parts
        return _STOPS.split(parts, self.parts, columns_of(stops) | {"file": files.astype(np.int32)})


def _legs_of(stops: pa.RecordBatch, trip_starts: Array) -> TripLegs:
    return TripLegs.of(_degrees(stops), numbers(stops["vertex"]), trip_starts)


def _degrees(rows: pa.RecordBatch) -> tuple[Array, Array]:
    return numbers(rows["lat"], np.float64), numbers(rows["lon"], np.float64)


def nearby_join(
    run: Run, source: Source, columns: StopColumns, radius: float, along: bool, limit: int | None
) -> dict[str, int]:
    radius = checked_radius(radius)
    check_limit(limit)
    if along and not columns.trip:
        raise UserError(
            "--along joins the stops of each trip, and these have no column `trip`. Name theirs with --trip. "
            "For a single route, use `nearby --along`."
        )
    store = PlaceStore(result_table(run.warehouse, PLACES, "places"))
    contract = NEARBY_PLACES.with_kept(store.snapshot.contract.kept)
    if along:
        contract = contract.with_optional(*LEG)
    run.will_write(contract, REJECTS)
    engine = run.engine(source.workload, Workload(sum(file.size for file in store.snapshot.files)))
    routes = _Routes.of(store, radius, along, engine.cores)
    send = functools.partial(_send_stops, columns, routes)
    scanned = scan(engine, "stops", source, send, run.step)
    run.reject(scanned.rejects)
    scanned.tally.report(source)
    origin = hashlib.sha256(source.config.origin.encode()).hexdigest()[:32]
    _refuse_collapse(run, origin, scanned.tally.accepted)
    _, sizes, samples = zip(*sorted(scanned.summaries, key=lambda summary: summary[0]) or [(0, 0, [])], strict=True)
    _refuse_too_many(store, [stop for sample in samples for stop in sample], scanned.tally.accepted, radius)
    first_rows = offsets_of(np.array(sizes))
    writer = run.writer(contract)
    with run.step("join", "Joining stops to places"):
        stops = scanned.messages.gather(routes.parts, routes.send_whole_trips) if along else scanned.messages
        if limit is None:
            written = stops.gather(routes.parts, functools.partial(_write_pairs, routes, first_rows, writer))
        else:
            few = NearestFew(contract.schema, limit, routes.parts)
            pairs = stops.gather(routes.parts, functools.partial(_send_pairs, routes, first_rows, few))
            written = pairs.gather(routes.parts, functools.partial(few.write, writer))
        run.write(Write(contract), written=written)
    counts = {"stops": scanned.tally.accepted, "pairs": run.table(contract).rows}
    run.finish(scanned.tally.counts() | counts | {"places_version": store.snapshot.version}, settings=origin)
    return counts


def _refuse_collapse(run: Run, origin: str, stops: int) -> None:
    """Another file of stops is another question, so that may have any number of them but none."""
    previous = run.previous()
    if previous and (previous["settings"] == origin or not stops):
        run.refuse_collapse("The input", stops, previous["counts"]["stops"], "stops")


def _send_stops(columns: StopColumns, routes: _Routes, batches: Iterator[Batch], account: RowAccount) -> Outbox:
    task, numbered, sample = task_number(), 0, np.empty((0, 3))
    for batch in batches:
        usable = ~is_blank(batch)
        account.skip(batch, ~usable, "empty row")
        order = (task << _ROW_BITS) + numbered + np.cumsum(usable) - 1
        numbered += int(usable.sum())
        named = dict.fromkeys(("trip", "stop"), pa.nulls(len(usable), pa.string()))
        for name, column in (("trip", columns.trip), ("stop", columns.id)):
            if column:
                named[name], usable = account.usable_ids(batch, column, columns.untyped, usable, name)
        points = columns.point.read(batch)
        usable = account.reject_each(batch, usable, points.faults.items())
        vertices = batch.columns[columns.vertex] if columns.vertex else pa.nulls(len(usable))
        located = {"lat": points.lat, "lon": points.lon, "vertex": vertices.cast(pa.int32()).fill_null(-1)}
        stops = pa.record_batch(named | located | {"order": order}).filter(usable)
        ranks = scramble(order[usable])
        yield from routes.send(stops, hash_texts(stops["trip"]) if columns.trip else ranks)
        sample = np.concatenate([sample, np.stack([ranks, *_degrees(stops)], axis=1)])
        sample = sample[np.argsort(sample[:, 0])[:_SAMPLED]]
    account.summary = task, numbered, sample.tolist()


def _refuse_too_many(store: PlaceStore, sample: list[list[float]], stops: int, radius: float) -> None:
    """If most stops of a sample have so many places near them that the limit would be passed."""
    allowed, crowded = MOST_PAIRS // max(stops, 1), []
    for _, lat, lon in sorted(sample)[:_SAMPLED] if store.snapshot.rows > allowed else []:
        point, near = sphere.vectors(np.array([lat]), np.array([lon])), 0
        for rows in store.scan(*cover.unite(cover.cover(sphere.Legs(point, point), radius, 8)), None, Effort()):
            if (near := near + (sphere.between(point, sphere.vectors(*degrees(rows))) <= radius).sum()) > allowed:
                break
        crowded.append(near > allowed)
    if 2 * sum(crowded) > len(crowded):
        raise UserError(
            f"Most of the {stops:,} stops have over {allowed:,} places within {radius:,g} m, which would pass the "
            f"limit of {MOST_PAIRS:,} pairs. Use a smaller --radius, or fewer stops."
        )


def _write_pairs(routes: _Routes, first_rows: Array, writer: TableWriter, inbox: Inbox) -> Outbox:
    return writer.write(pairs for pairs, _ in _pairs(routes, first_rows, inbox))


def _send_pairs(routes: _Routes, first_rows: Array, few: NearestFew, inbox: Inbox) -> Outbox:
    for pairs, trips in _pairs(routes, first_rows, inbox):
        yield from few.send(pairs, trips)


def _pairs(routes: _Routes, first_rows: Array, inbox: Inbox) -> Iterator[tuple[pa.RecordBatch, Array]]:
    """Rows of the result, and a hash of each one's trip."""
    received = inbox[_STOPS]
    order, starts = group(numbers(received["file"]), len(routes.files))
    for file in np.flatnonzero(np.diff(starts)):
        stops, trip_starts = _in_trips(received.take(order[starts[file] : starts[file + 1]]))
        shown = _as_shown(stops, first_rows)
        trips = scramble(numbers(stops["order"])) if stops["trip"].null_count else hash_texts(stops["trip"])
        legs = _legs_of(stops, trip_starts) if routes.along else None
        for places, at in _places(routes.files[file]):
            found = (
                legs.near(at, routes.radius) if legs else nearest_stops(_degrees(stops), trip_starts, at, routes.radius)
            )
            for stop, place, metres, leg in found:
                pairs = columns_of(shown.take(stop)) | columns_of(places.take(place))
                if leg is not None:
                    pairs["leg"] = shown["stop"].take(leg)
                yield pa.record_batch(pairs | {"distance_m": metres}), trips[stop]


def _in_trips(stops: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
    """The stops trip by trip, and where each trip starts."""
    if stops["trip"].null_count:  # each is a trip of its own, and neighbours read the same places
        return stops.take(np.argsort(geohash.encode(*_degrees(stops)))), np.arange(len(stops) + 1)
    in_input = np.argsort(numbers(stops["order"]))
    trips, firsts = dense_ids(hash_texts(stops["trip"])[in_input])
    in_trips, starts = group(trips, len(firsts))
    return stops.take(in_input[in_trips]), starts


def _as_shown(stops: pa.RecordBatch, first_rows: Array) -> pa.RecordBatch:
    names = stops["stop"]
    if names.null_count:
        order = numbers(stops["order"])
        names = pa.array(first_rows[order >> _ROW_BITS] + (order & (1 << _ROW_BITS) - 1)).cast(pa.string())
    return pa.record_batch({"trip": stops["trip"], "stop": names, "stop_lat": stops["lat"], "stop_lon": stops["lon"]})


def _places(file: DataFile) -> Iterator[tuple[pa.RecordBatch, tuple[Array, Array]]]:
    """A place is in one run of row groups, so each run is joined by itself. That bounds a compacted file's memory."""
    columns = [name for name in file.schema.names if name != "geohash"]
    for table in filter(len, read_groups(file, range(group_bounds(file, "geohash", len)), columns, _JOINED_BYTES)):
        yield table.drop_columns(["lat", "lon"]).combine_chunks().to_batches()[0], degrees(table)
