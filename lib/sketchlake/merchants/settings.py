"""What the `[merchants]` section means for matching. It is small, and is sent to every task."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake import storage
from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import hash_texts, numbers
from sketchlake.config import Config, MerchantsConfig, required
from sketchlake.errors import UserError
from sketchlake.merchants.matching.identity import KEY_BITS
from sketchlake.merchants.matching.model import Model, OutdatedModelError
from sketchlake.merchants.matching.resolving import Resolver
from sketchlake.merchants.parsing.lexicon import OwnWords

log = logging.getLogger(__name__)

PARSING_VERSION = 3  # Increase this when cleaning, parsing, blocks or features change. The next run is then a full run.
RESULTS_VERSION = 1  # Increase this when grouping, master records or chains change. The next run then copies no rows.


def own_model_path(config: Config) -> str:
    """The file to which `train` writes the model if `--out` is not given."""
    return required(config.merchants, "merchants").model or f"{config.warehouse}/merchant_model.json"


def record_keys(sources: pa.Array, ids: pa.Array) -> Array:
    return hash_texts(ids, hash_texts(sources)) & KEY_BITS


@dataclass(frozen=True)
class Settings:
    section: MerchantsConfig
    model: Model

    @classmethod
    def of(cls, config: Config) -> "Settings":
        section = required(config.merchants, "merchants")
        path = own_model_path(config)
        if section.scorer == "rules":
            return cls(section, Model())
        if storage.exists(path):
            try:
                return cls(section, Model.parse(storage.read(path), path))
            except OutdatedModelError as error:
                log.warning("%s Until then the shipped model is used.", error)
        elif section.model:
            raise UserError(f"merchants.model: there is no {path}. Run `sketchlake train`, or remove the key.")
        return cls(section, Model.shipped())

    @property
    def sources(self) -> list[str]:
        return list(self.section.sources)

    @property
    def words(self) -> OwnWords:
        return OwnWords(*(tuple(words) for words in (self.section.brands, self.section.dishes, self.section.noise)))

    @property
    def is_unique(self) -> Array:
        """Whether each source is `unique`. A last entry, False, is for sources that are not in the config."""
        return np.array([*(source.unique for source in self.section.sources.values()), False])

    @property
    def resolver(self) -> Resolver:
        return Resolver(self.model, self.is_unique, self.section.match_threshold, self.section.review_threshold)

    def source_numbers(self, names: pa.Array) -> Array:
        return numbers(pc.index_in(names, pa.array(self.sources)).fill_null(len(self.sources)))

    def sides(self, records: pa.RecordBatch) -> Array:
        """The column `side` of `recall`. A closed record has the side 0, because any record may replace it."""
        sources = self.source_numbers(records["source"])
        return ((sources + 1) * (self.is_unique[sources] & ~as_mask(records["is_gone"]))).astype(np.int8)

    @property
    def identity(self) -> str:
        """A hash of all the settings that the stored blocks and scores depend on."""
        sources = sorted((name, source.unique) for name, source in self.section.sources.items())
        return _hash(PARSING_VERSION, self.section.country, self.words, sources, self.model.digest)

    def result_identity(self, kept: pa.Schema, decisions: Sequence[object]) -> str:
        """A hash of the further settings and of the decisions, which the other tables depend on."""
        section = self.section
        sources = [(name, each.id is None, [*each.compare], [*each.keep]) for name, each in section.sources.items()]
        thresholds = section.match_threshold, section.review_threshold
        columns = [(field.name, str(field.type)) for field in kept]
        return _hash(RESULTS_VERSION, sources, thresholds, section.priority, columns, decisions)


def _hash(*settings: object) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:32]
