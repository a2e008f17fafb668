"""What `sketchlake.open` returns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, overload

from sketchlake.articles.questions import neighbours
from sketchlake.articles.questions.queries import TextQueries
from sketchlake.audiences.questions.listing import Segment
from sketchlake.audiences.questions.queries import AudienceCount, Audiences
from sketchlake.config import Config
from sketchlake.contracts import CONTRACTS
from sketchlake.days import ALL_DAYS, Day, DayRange
from sketchlake.display import shows_tables
from sketchlake.engine.seam import EngineName, EngineRequest
from sketchlake.errors import UserError, suggestion
from sketchlake.operations.listing import TableInfo, describe_tables
from sketchlake.places.questions.nearby import Nearby, nearby
from sketchlake.places.stops import Stop, Stops, route_of
from sketchlake.places.store import PlaceStore
from sketchlake.places.tables import PLACES
from sketchlake.recommendations.questions import lists
from sketchlake.warehouse.reader import Watched, no_table, result_table
from sketchlake.warehouse.runs import failed_runs, finished_runs

if TYPE_CHECKING:
    import datetime
    from collections.abc import Mapping, Sequence
    from pathlib import Path

    import pyarrow as pa
    from pyspark.sql import SparkSession

    from sketchlake.articles.questions.archive import TextMatch
    from sketchlake.audiences.clusters import Cluster
    from sketchlake.audiences.periods import Per
    from sketchlake.audiences.questions.cohorts import Retention
    from sketchlake.audiences.questions.overlaps import Overlap
    from sketchlake.audiences.questions.profiles import Trait
    from sketchlake.audiences.questions.reach import Reach
    from sketchlake.audiences.saved import Saved
    from sketchlake.audiences.saved_ids import Ids
    from sketchlake.display import Row
    from sketchlake.geo.datums import Datum
    from sketchlake.merchants.decisions import Decision
    from sketchlake.merchants.questions.catalog import RecordName
    from sketchlake.merchants.questions.explanation import Explanation
    from sketchlake.merchants.questions.lookup import Candidate
    from sketchlake.merchants.questions.queries import Event, MerchantQueries
    from sketchlake.merchants.questions.review import Doubt
    from sketchlake.merchants.questions.structure import Chain, Part


@shows_tables
class Lake:
    """The commands, as methods. Keep one open, because it remembers what it has read. It sees new results of jobs.

    Days are `datetime.date` or `YYYY-MM-DD`, and ranges include both ends. Mistakes raise `UserError`.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._audiences = Audiences(config)
        self._recommender: lists.Recommender | None = None
        self._texts = TextQueries(config)
        self._places = Watched(
            config.warehouse, PLACES, lambda table: PlaceStore(table or no_table(config.warehouse, PLACES, "places"))
        )
        self._merchant_queries: MerchantQueries | None = None

    def run(
        self,
        job: str = "run",
        *,
        sources: Mapping[str, Any] | None = None,
        spark: SparkSession | None = None,
        engine: EngineName = "auto",
        run_id: str | None = None,
        allow_shrink: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Run a job with its command's options, and return its counts. "run" returns the counts of each job.

        `sources` has frames of Spark, pandas, Polars or Arrow, which are read in place of those sources' paths. `spark`
        is a session to run on. Its settings are left as they were.
        """
        from sketchlake import jobs  # slow to import, and questions do not need these
        from sketchlake.formats.frames import is_spark_frame
        from sketchlake.warehouse.run import RunOptions

        frames = dict(sources or {})
        if job == "nearby-join" and "stops" in frames:
            options["stops"] = frames.pop("stops")
        given: list[Any] = [*frames.values(), options.get("stops")]
        session = spark or next((frame.sparkSession for frame in given if is_spark_frame(frame)), None)
        config = self.config.with_frames(frames) if frames else self.config
        common = RunOptions(EngineRequest(engine, session), run_id, allow_shrink)
        options = {jobs.PYTHON_NAMES.get(name, name): value for name, value in options.items()}
        if job == "run":
            jobs.check_options(job, jobs.run_all, options)
            return dict(jobs.run_all(config, common, **options))
        return jobs.run_job(config, job, common, **options)

    def table(self, name: str) -> pa.Table:
        """A whole table of the warehouse, in the order of its key if it has one."""
        contracts = {contract.name: contract for contract in CONTRACTS}
        if name not in contracts:
            raise UserError(f"There is no table {name!r}. {suggestion(name, contracts)}")
        rows = result_table(self.config.warehouse, contracts[name], "run").read()
        return rows.sort_by([(column, "ascending") for column in key]) if (key := contracts[name].key) else rows

    def runs(self, *, failed: bool = False, limit: int = 20) -> list[dict[str, Any]]:
        """The finished runs, or the failed ones, newest first."""
        return (failed_runs if failed else finished_runs)(self.config.warehouse)[:limit]

    @overload
    def count(
        self, expression: str, *, date: Day = None, from_day: Day = None, to_day: Day = None
    ) -> AudienceCount: ...

    @overload
    def count(
        self,
        expression: str,
        *,
        date: Day = None,
        from_day: Day = None,
        to_day: Day = None,
        by: str | Sequence[str] | None = None,
        per: Per | None = None,
    ) -> list[Row]: ...

    def count(
        self,
        expression: str,
        *,
        date: Day = None,
        from_day: Day = None,
        to_day: Day = None,
        by: str | Sequence[str] | None = None,
        per: Per | None = None,
    ) -> AudienceCount | list[Row]:
        """The users of a segment expression, with a 95% interval.

        With `by` (one or two dimensions) or `per`, it returns a list with a row for each value or period.
        """
        days = DayRange.parse(date, from_day, to_day)
        if by or per:
            return self._audiences.count_rows(expression, days, [by] if isinstance(by, str) else by or [], per)
        return self._audiences.count(expression, days)

    def retention(
        self,
        expression: str,
        *,
        returning: str | None = None,
        per: Per = "week",
        date: Day = None,
        from_day: Day = None,
        to_day: Day = None,
    ) -> list[Retention]:
        """For the users who were first in an audience in each period, how many come back in each later one."""
        return self._audiences.retention(expression, returning, per, DayRange.parse(date, from_day, to_day))

    def reach(
        self,
        *expressions: str | Sequence[str],
        within: str | None = None,
        best: int | None = None,
        date: Day = None,
        from_day: Day = None,
        to_day: Day = None,
    ) -> list[Reach]:
        """How many users each audience adds to those before it. Give the expressions one by one, or as a list."""
        texts = [text for each in expressions for text in ([each] if isinstance(each, str) else each)]
        return self._audiences.reach(texts, within, best, DayRange.parse(date, from_day, to_day))

    def segments(
        self,
        pattern: str | None = None,
        *,
        date: Day = None,
        from_day: Day = None,
        to_day: Day = None,
        limit: int | None = None,
    ) -> list[Segment]:
        """The segments whose name contains the pattern, or matches it as a glob, largest first."""
        return self._audiences.segments(pattern, DayRange.parse(date, from_day, to_day), limit)

    def audience_queries(self) -> Audiences:
        return self._audiences

    def profile(
        self, expression: str = "all", *, date: Day = None, from_day: Day = None, to_day: Day = None, limit: int = 20
    ) -> list[Trait]:
        """The segments that are most over-represented in an audience."""
        return self._audiences.profile(expression, DayRange.parse(date, from_day, to_day), limit)

    def trend(self, expression: str, *, from_day: Day = None, to_day: Day = None) -> dict[datetime.date, AudienceCount]:
        """A separate count for each of the last 92 days of the range."""
        return self._audiences.trend(expression, DayRange.parse(None, from_day, to_day))

    def days(self) -> list[datetime.date]:
        """The days that are sketched."""
        return self._audiences.days(ALL_DAYS)

    def clusters(self) -> list[Cluster]:
        return self._audiences.clusters.listed()

    def save(self, name: str, expression: str | None = None, who: str | None = None, *, ids: Ids | None = None) -> None:
        """Saves an expression or a list of users, for use in any expression as `segment:NAME`.

        `ids` is a file of users, or their ids. With neither an expression nor ids, the segment is deleted.
        """
        self._audiences.save(name, expression, who, ids)

    def saved(self) -> list[Saved]:
        return self._audiences.saved.listed()

    def tables(self) -> list[TableInfo]:
        """Each table's rows and age."""
        return describe_tables(self.config.warehouse)

    def overlaps(
        self,
        segment: str,
        *,
        date: Day = None,
        from_day: Day = None,
        to_day: Day = None,
        fresh: bool = False,
        limit: int | None = None,
    ) -> list[Overlap]:
        """The segments that overlap with any expression, by Jaccard.

        For one segment without dates, the `overlap` job's result is used if there is one. `fresh` ignores that result.
        """
        return self._audiences.overlaps(segment, DayRange.parse(date, from_day, to_day), limit, fresh)

    def recommendations(self, *items: str | int | Iterable[str | int]) -> list[lists.Recommendation]:
        """The items to recommend for an item, a basket or a history. A history has its oldest item first.

        Give the items one by one, or as a list.
        """
        if self._recommender is None or not self._recommender.is_current():
            self._recommender = lists.Recommender(self.config.warehouse)
        given = (each if isinstance(each, Iterable) and not isinstance(each, str) else [each] for each in items)
        return self._recommender.recommend([str(item) for several in given for item in several])

    def related(self, article: str | int | None = None, *, text: str | None = None) -> list[neighbours.RelatedArticle]:
        """The articles that are related to a stored article, or to a text that is not stored."""
        neighbours.check_one_of(article, text)
        return neighbours.related(self.config.warehouse, str(article)) if text is None else self._texts.related(text)

    @overload
    def duplicates(self, article: str | int) -> list[str]: ...

    @overload
    def duplicates(self, *, text: str) -> list[TextMatch]: ...

    def duplicates(self, article: str | int | None = None, *, text: str | None = None) -> list[str] | list[TextMatch]:
        """The other ids of an article's group, or the articles that match a text that is not stored."""
        neighbours.check_one_of(article, text)
        if text is not None:
            return self._texts.duplicates(text)
        return neighbours.duplicates(self.config.warehouse, str(article))

    def nearby(
        self,
        stops: Stops,
        radius: float | None = None,
        *,
        limit: int | None = None,
        where: str | None = None,
        along: bool = False,
        datum: str = "wgs84",
    ) -> Nearby:
        """The places within `radius` metres of any stop. Stops are (lat, lon) pairs, or the `Path` of a file."""
        return nearby(self._places(), route_of(stops, datum), radius, limit, where, along, self.config.timezone)

    def merchant_queries(self) -> MerchantQueries:
        """The merchant tables as of the last run."""
        from sketchlake.merchants.questions.queries import MerchantQueries  # slow to import

        if self._merchant_queries is None or not self._merchant_queries.is_current():
            self._merchant_queries = MerchantQueries(self.config)
        return self._merchant_queries

    def lookup(
        self,
        name: str,
        address: str | None = None,
        phone: str | None = None,
        at: Stop | None = None,
        datum: Datum = "wgs84",
        **evidence: str | None,
    ) -> list[Candidate]:
        """The known merchants that a new shop may be, best first. Other fields, such as `category`, are keywords."""
        return self.merchant_queries().lookup({"name": name, "address": address, "phone": phone} | evidence, at, datum)

    def lookup_file(
        self, path: str | Path, datum: Datum = "wgs84", encoding: str = "utf-8", **columns: str | None
    ) -> pa.Table:
        """Each row of a file with its best match. `name="shop"` reads the field `name` from the column `shop`."""
        return self.merchant_queries().lookup_file(path, columns, datum, encoding)

    def leads(self, missing_from: str, area: str | None = None, limit: int | None = None) -> pa.Table:
        """The merchants that a source lacks. An area is a geohash."""
        return self.merchant_queries().leads(missing_from, limit, area)

    def chains(self, pattern: str = "", area: str | None = None, limit: int = 50) -> list[Chain]:
        """The largest chains whose brand contains the pattern, each with its share of the merchants."""
        return self.merchant_queries().chains(pattern, area, limit)

    def branches(self, brand: str, area: str | None = None) -> list[dict[str, Any]]:
        """The merchants of a brand, or of a chain's id."""
        return self.merchant_queries().branches(brand, area)

    def parts(self, merchant_id: str) -> list[Part]:
        """The place that a merchant is a part of, and then its own parts."""
        return self.merchant_queries().parts(merchant_id)

    def explain(self, one: RecordName, other: RecordName) -> Explanation:
        """Why two records do or do not match. A record is `"source:id"` or `(source, id)`."""
        return self.merchant_queries().explain(one, other)

    def review(self, limit: int = 50, area: str | None = None) -> list[Doubt]:
        """The doubtful pairs and merges, most useful first."""
        return self.merchant_queries().review(limit, area)

    def bind(
        self, one: RecordName, other: RecordName, who: str | None = None, note: str | None = None
    ) -> Decision | None:
        """Makes two records one merchant at the next run. Returns the decision, or None if it was in force already."""
        return self.merchant_queries().decide("bind", one, other, who, note)

    def unbind(
        self, one: RecordName, other: RecordName, who: str | None = None, note: str | None = None
    ) -> Decision | None:
        """Keeps two records apart from the next run on."""
        return self.merchant_queries().decide("unbind", one, other, who, note)

    def undo(
        self, one: RecordName, other: RecordName, who: str | None = None, note: str | None = None
    ) -> Decision | None:
        """Takes back the decision on two records."""
        return self.merchant_queries().decide("undo", one, other, who, note)

    def history(self, merchant_id: str) -> list[Event]:
        """A merchant's events, oldest first. If the last has a `successor_id`, that id has replaced this one."""
        return self.merchant_queries().history(merchant_id)

    def coverage(self, by_area: bool = False) -> list[dict[str, Any]]:
        """The share of all merchants that each source lists."""
        return self.merchant_queries().coverage(by_area)

    def evaluate(self, labels: str | Path) -> dict[str, float]:
        """The precision, recall and F1 of the last run, against a file of labelled pairs."""
        return self.merchant_queries().evaluate(labels)

    def train(self, labels: str | Path | None = None, out: str | None = None) -> dict[str, Any]:
        """Trains a model on labels and decisions, and installs it if it is better than the one in use."""
        from sketchlake.merchants.questions.training import train  # slow to import

        self._merchant_queries = None
        return train(self.config, labels, out)

    def check(self, days: DayRange = ALL_DAYS) -> None:
        """Check the config against its inputs and the stored tables."""
        from sketchlake.checks import check_config  # slow to import, and questions do not need it

        check_config(self.config, days)
