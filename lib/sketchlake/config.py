"""The sections and keys of the config, as pydantic models. docs/reference/config.md explains each key."""

import codecs
import re
import shlex
import zoneinfo
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sketchlake import storage
from sketchlake.database_urls import checked_url, without_parameters
from sketchlake.errors import UserError, near_spellings, suggestion
from sketchlake.file_formats import Scope, format_names
from sketchlake.merchant_fields import MASTER_FIELDS, check_kept_names

RESERVED_DIMENSIONS = ("all", "segment", "cluster")
PLACE_COLUMNS = ("id", "lat", "lon", "geohash", "distance_m", "trip", "leg", "stop", "stop_lat", "stop_lon")


def _location(path: str, info: ValidationInfo) -> str:
    return storage.absolute(checked_url(path), info.context["folder"] if info.context else Path.cwd())


def _source_path(path: str, info: ValidationInfo) -> str:
    return checked_url(path) if path.startswith("jdbc:") else _location(path, info)


def _time_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        near = near_spellings(name, zoneinfo.available_timezones()) or ["Asia/Tokyo"]
        raise ValueError(f"{name!r} is not a time zone. Use an IANA name, such as {near[0]!r}.") from None
    return name


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding. Try 'utf-8', 'gb18030' or 'shift_jis'.") from None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _texts(value: Any) -> Any:
    """Return a list of ids as text. In the config, an id may also be written as a number."""
    listed = value if isinstance(value, list) else [value]
    return [str(item) if type(item) is int else item for item in listed]


def _time_columns(value: Any) -> Any:
    names = _as_list(value)
    if value is None:
        return None
    if not (isinstance(names, list) and 1 <= len(set(map(str, names))) == len(names) <= 2):
        raise ValueError('name one column, or a date and a time of day: ["date", "time"].')
    if not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{value!r} does not name a column. Write its name in quotes.")
    return names if len(names) == 2 else names[0]


def _named_columns(value: Any) -> Any:
    """Return a dict from name to column.

    A plain list item names the column after itself. A TOML table, alone or inside the list, gives it another name.
    """
    value = _as_list(value)
    if not isinstance(value, list):
        return value
    named: dict[str, Any] = {}
    for item in value:
        named |= item if isinstance(item, dict) else {str(item): item}
    return named


def _dimension_names(dimensions: dict[str, str]) -> dict[str, str]:
    for name, column in dimensions.items():
        if name.lower() in RESERVED_DIMENSIONS or not re.fullmatch(r'[^:"]+', name):
            raise ValueError(
                f"{name!r} cannot name a dimension, because expressions give it another meaning. "
                f'Rename it: dimensions = {{ other_name = "{column}" }}'
            )
    return dimensions


def _country(code: str) -> str:
    from phonenumbers import SUPPORTED_REGIONS

    if code.upper() not in SUPPORTED_REGIONS:
        raise ValueError(f"{code!r} is not a country's code. Use the two letters of ISO 3166, such as CN, GB or US.")
    return code.upper()


def _without_escapes(location: str) -> str:
    """Refuse a folder name such as `a%41`.

    delta-rs would write the tables under one name and read them under another.
    """
    if not storage.is_remote(location) and (escape := re.search("%[0-9A-Fa-f]{2}", location)):
        raise ValueError(f"Delta reads the {escape[0]} in {location} as an escape. Choose a folder without it.")
    return location


def _source_names(sources: dict[str, Any]) -> dict[str, Any]:
    for name in sources:
        if not re.fullmatch(r"\w[^:]*", name):
            raise ValueError(f"{name!r} cannot name a source, as records are named SOURCE:ID. Use letters and digits.")
    return sources


Text = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[int, Field(ge=1)]
Names = Annotated[list[Text], BeforeValidator(_as_list), Field(min_length=1)]
Location = Annotated[Text, AfterValidator(_location)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, hide_input_in_errors=True)


class Login(Section):
    login: Text | None = None
    password_env: Text | None = None


class PublishConfig(Login):
    url: Annotated[Text, AfterValidator(checked_url)]
    tables: Annotated[list[Text], BeforeValidator(_as_list)] = []
    prefix: Annotated[str, Field(max_length=20)] = ""


def _tile_address(address: str) -> str:
    has_places = all(f"{{{name}}}" in address for name in "zxy")
    if not (has_places and re.match(r"https?://(\{s\}\.)?[A-Za-z0-9.-]+(:[0-9]+)?/", address)):
        raise ValueError("write it as https://tiles.example.org/{z}/{x}/{y}.png")
    return address


class WebConfig(Section):
    tiles: Annotated[str, AfterValidator(_tile_address)] | None = None
    attribution: str = ""


class GivenFrame:
    """Holds the frame that the caller gave for a source, if any.

    The config is pickled and sent to every task. Pickling leaves the frame out, so the frame stays on the driver.
    """

    def __init__(self, name: str = "", frame: Any = None) -> None:
        self.name = name
        self.frame = frame

    def __reduce__(self) -> tuple[Any, ...]:
        return GivenFrame, (self.name,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GivenFrame) and self.frame is other.frame

    def __hash__(self) -> int:
        return id(self.frame)


class SourceConfig(Login):
    scope: ClassVar[Scope] = "all"

    path: Annotated[Text, AfterValidator(_source_path)] = ""
    table: Text | None = None
    columns: dict[Text, Text] = {}
    where: Text | None = None
    header: bool = True
    format: Text | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    delimiter: Annotated[str, Field(pattern=r"^[\x01-\x7f]$")] | None = None
    quoting: bool = True
    sheet: Text | None = None
    max_rejected: Annotated[float, Field(ge=0, le=1)] = 0.05
    _zone: str = PrivateAttr("UTC")
    _given: GivenFrame = PrivateAttr(default_factory=GivenFrame)

    @field_validator("format")
    @classmethod
    def _is_a_format(cls, name: str | None) -> str | None:
        if name is not None and name not in format_names(cls.scope):
            raise ValueError(f"{name!r} is not a format of this source. {suggestion(name, format_names(cls.scope))}")
        return name

    @property
    def given(self) -> GivenFrame:
        return self._given

    @property
    def zone(self) -> str:
        """The config's `timezone`."""
        return self._zone

    @property
    def origin(self) -> str:
        """The name of the source in messages and in the table `rejects`."""
        if self.given.name:
            return f"the frame {self.given.name}"
        return without_parameters(self.path) if self.path else f"the table {self.table}"


class LookupConfig(SourceConfig):
    # `on` maps each column of the events to a column of the lookup table.
    on: Annotated[dict[Text, Text], BeforeValidator(_named_columns), Field(min_length=1)]
    keep: Annotated[dict[Text, Text], BeforeValidator(_named_columns), Field(min_length=1)]


class EventsConfig(SourceConfig):
    user: Names
    time: Annotated[str | list[str] | None, BeforeValidator(_time_columns)] = None
    date_order: Literal["dmy", "mdy"] | None = None
    late_days: Annotated[int, Field(ge=0, le=36_500)] = 3
    dimensions: Annotated[dict[str, Text], BeforeValidator(_named_columns), AfterValidator(_dimension_names)] = {}
    segments: dict[Text, Text] = {}
    ignore_users: Annotated[list[str], BeforeValidator(_texts)] = []
    fold: Annotated[list[Text], BeforeValidator(_as_list)] = []
    lookups: dict[Text, LookupConfig] = {}

    @field_validator("fold")
    @classmethod
    def _names_dimensions(cls, names: list[str], info: ValidationInfo) -> list[str]:
        dimensions = info.data.get("dimensions", names)
        if unknown := [name for name in names if name not in dimensions]:
            raise ValueError(f"there is no dimension {unknown[0]!r}. {suggestion(unknown[0], dimensions)}")
        return names

    @property
    def time_column(self) -> str | None:
        """The name of the time column in a batch. A date and a time of day are joined into one column."""
        return " + ".join(self.time) if isinstance(self.time, list) else self.time


class SketchConfig(Section):
    hll_lg_k: Annotated[int, Field(ge=10, le=18)] = 14
    segment_sample: Annotated[int, Field(ge=256, le=65_536)] = 2048
    day_sample: Annotated[int, Field(ge=4096, le=8_000_000)] = 400_000


class OverlapConfig(Section):
    dimensions: Names | None = None
    min_users: Positive = 20
    min_jaccard: Annotated[float, Field(ge=0.001, le=1)] = 0.1
    min_containment: Share = 0.5
    min_lift: Annotated[float, Field(ge=0)] = 2
    method: Literal["auto", "lsh"] = "auto"
    window_days: Annotated[int, Field(ge=1, le=36_500)] | None = None


class RecommendConfig(Section):
    item: Text
    method: Literal["auto", "jaccard"] = "auto"
    top: Annotated[int, Field(ge=1, le=1000)] = 10
    min_users: Positive = 2
    rule: Text | None = None
    max_items_per_user: Positive = 5000
    window_days: Annotated[int, Field(ge=1, le=36_500)] | None = None


class ClusterConfig(Section):
    features: Names | None = None
    clusters: Annotated[int, Field(ge=1, le=200)] | None = None
    max_clusters: Annotated[int, Field(ge=2, le=200)] = 30
    window_days: Annotated[int, Field(ge=1, le=36_500)] | None = None


class ArticlesConfig(SourceConfig):
    scope: ClassVar[Scope] = "articles"

    id: Text
    text: Names | None = None
    tokens: Text | None = None
    threshold: Annotated[float, Field(ge=0.01, le=1)] = 0.8
    shingle: Annotated[int, Field(ge=1, le=50)] = 5
    related: Annotated[int, Field(ge=0, le=1000)] = 10
    embedding: Text | None = None
    min_containment: Annotated[float, Field(ge=0.5, le=1)] = 0.9
    excerpts: bool = True
    furniture: Literal["remove", "keep"] = "remove"
    prefer: Text | None = None
    max_share: Annotated[float, Field(ge=0.001, le=1)] = 1
    max_pairs: Positive = 200_000_000
    method: Literal["auto", "lsh", "exact"] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _libsvm_columns(cls, keys: Any) -> Any:
        """Fill in the keys for LIBSVM. A line is an unordered set of features, so a shingle is one feature."""
        if not isinstance(keys, dict):
            return keys
        has_libsvm_suffix = re.search(r"\.(lib)?svm(\.\w+)?$", str(keys.get("path")), re.IGNORECASE)
        if keys.get("format", "libsvm" if has_libsvm_suffix else None) != "libsvm":
            return keys
        return {"format": "libsvm", "id": "line", "tokens": "features"} | keys | {"shingle": 1}

    @model_validator(mode="after")
    def _has_one_content(self) -> "ArticlesConfig":
        if (self.text is None) == (self.tokens is None):
            raise ValueError("give either `text`, the columns of text, or `tokens`, an array column.")
        return self


class LocatedConfig(SourceConfig):
    scope: ClassVar[Scope] = "located"
    reads_vertices: ClassVar[bool] = False

    lat: Text | None = None
    lon: Text | None = None
    datum: Literal["wgs84", "gcj02", "bd09"] = "wgs84"
    crs: Text | None = None
    layer: Text | None = None

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> "LocatedConfig":
        if (self.lat is None) != (self.lon is None) or (self.lat and self.lat == self.lon):
            raise ValueError("give both `lat` and `lon`, as two columns, or neither.")
        return self


class StopsConfig(LocatedConfig):
    """A file of stops that is named on the command line. Each vertex of a line in the file is a stop."""

    reads_vertices: ClassVar[bool] = True


class PlacesConfig(LocatedConfig):
    id: Text
    keep: Annotated[dict[Text, Text], BeforeValidator(_named_columns)] = {}

    @field_validator("keep")
    @classmethod
    def _has_free_names(cls, keep: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        """Refuse kept names that clash with other columns. The id and the coordinates are always stored."""
        own = {key: info.data.get(key) or key for key in ("id", "lat", "lon")}
        kept = {name: column for name, column in keep.items() if not (name in own and column == own[name])}
        taken = list(PLACE_COLUMNS)
        for name, column in kept.items():
            if name.lower() in taken or name.startswith(("_", ".")):
                raise ValueError(f'the name {name!r} is taken. Rename it: keep = [{{ other_name = "{column}" }}]')
            taken.append(name.lower())
        return kept


class MerchantSourceConfig(LocatedConfig):
    id: Text | None = None
    name: Annotated[list[Text], BeforeValidator(_as_list), Field(min_length=1, max_length=8)]
    address: Text | None = None
    phone: Text | None = None
    category: Text | None = None
    website: Text | None = None
    brand: Text | None = None
    postcode: Text | None = None
    unique: bool = False
    compare: Annotated[dict[Text, Text], BeforeValidator(_named_columns)] = {}
    keep: Annotated[dict[Text, Text], BeforeValidator(_named_columns)] = {}


class MerchantsConfig(Section):
    country: Annotated[str, AfterValidator(_country)] = "CN"
    sources: Annotated[
        dict[str, MerchantSourceConfig], Field(min_length=1, max_length=60), AfterValidator(_source_names)
    ]
    scorer: Literal["model", "rules"] = "model"
    model: Location | None = None
    match_threshold: Annotated[float, Field(ge=0.1, lt=1)] = 0.5
    review_threshold: Annotated[float, Field(ge=0.05, lt=1)] = 0.15
    brands: list[Text] = []
    dishes: list[Text] = []
    noise: list[Text] = []
    priority: dict[Text, Annotated[list[Text], BeforeValidator(_as_list)]] = {}

    @model_validator(mode="after")
    def _has_thresholds_in_order(self) -> "MerchantsConfig":
        if self.review_threshold > self.match_threshold:
            raise ValueError("`review_threshold` is above `match_threshold`. Lower it.")
        return self

    @model_validator(mode="after")
    def _names_known_fields(self) -> "MerchantsConfig":
        kept = list(dict.fromkeys(name for source in self.sources.values() for name in source.keep))
        check_kept_names(kept)
        for field, sources in self.priority.items():
            if field not in (known := [*MASTER_FIELDS, *kept]):
                raise ValueError(f"`priority` names no field {field!r}. {suggestion(field, known)}")
            for source in sources:
                if source not in self.sources:
                    raise ValueError(f"`priority` names no source {source!r}. {suggestion(source, self.sources)}")
        return self


class Config(Section):
    warehouse: Annotated[Location, AfterValidator(_without_escapes)]
    timezone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    events: EventsConfig | None = None
    sketch: SketchConfig = SketchConfig()
    overlap: OverlapConfig | None = None
    recommend: RecommendConfig | None = None
    cluster: ClusterConfig | None = None
    articles: ArticlesConfig | None = None
    places: PlacesConfig | None = None
    merchants: MerchantsConfig | None = None
    publish: PublishConfig | None = None
    web: WebConfig = WebConfig()
    _file: Path | None = PrivateAttr(None)

    def model_post_init(self, context: Any) -> None:
        self._file = context.get("file") if context else None

    def inputs(self) -> dict[str, list[SourceConfig]]:
        """Return the sources of each section that has any."""
        sections = {"events": self.events, "articles": self.articles, "places": self.places}
        inputs: dict[str, list[SourceConfig]] = {name: [source] for name, source in sections.items() if source}
        if self.events:
            inputs["events"] += self.events.lookups.values()
        return inputs | ({"merchants": list(self.merchants.sources.values())} if self.merchants else {})

    def input_paths(self) -> list[str]:
        return [source.path for sources in self.inputs().values() for source in sources if source.path]

    def command(self, *arguments: object) -> str:
        """Return a command line for this config, which a message can offer for the user to copy."""
        is_default = self._file is None or self._file == Path("sketchlake.toml").absolute()
        return shlex.join(["sketchlake", *map(str, arguments), *([] if is_default else ["-c", str(self._file)])])

    @model_validator(mode="after")
    def _gives_sources_the_zone(self) -> "Config":
        for _, source in self._named_sources():
            source._zone = self.timezone
        return self

    def with_frames(self, frames: Mapping[str, Any]) -> "Config":
        """Return a copy of the config in which these sources read the frames instead of their `path`.

        A key is `events`, `articles`, `places`, or the name of a merchant source or of a lookup.
        """
        config = self.model_copy(deep=True)
        for (_, source), (_, original) in zip(config._named_sources(), self._named_sources(), strict=True):
            source._given = original.given
        names = [name for name, _ in self._named_sources()]
        for name, frame in frames.items():
            if name not in names:
                raise UserError(f"The config has no source {name!r} for a frame. {suggestion(name, names)}")
            if names.count(name) > 1:
                raise UserError(f"The config has two sources named {name!r}. Rename the lookup or merchant source.")
            if frame is None:
                raise UserError(f"The frame of {name} is None. Give one of Spark, pandas, Polars or Arrow.")
            source = dict(config._named_sources())[name]
            source._given = GivenFrame(name, frame)
            vars(source).update(path="", table=None)  # The model is frozen, but nobody else has this copy yet.
        return config

    def _named_sources(self) -> list[tuple[str, SourceConfig]]:
        sections = {"events": self.events, "articles": self.articles, "places": self.places}
        lookups = self.events.lookups if self.events else {}
        merchants = self.merchants.sources if self.merchants else {}
        return [(name, source) for own in (sections, lookups, merchants) for name, source in own.items() if source]


Kind = TypeVar("Kind", bound=Section)


def required(section: Kind | None, name: str) -> Kind:
    if section is None:
        raise UserError(f"The config has no [{name}] section. Add one. `sketchlake init -c new.toml` shows its keys.")
    return section
