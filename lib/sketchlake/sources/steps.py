"""The steps between the reader and the job. Each computed column, each rule and `where` is one step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from sketchlake.errors import UserError
from sketchlake.sources.ids import is_list_of_values, is_single_value, is_text
from sketchlake.sources.source import Batch, Derivation, Filtered, Request, Supplied
from sketchlake.sql.conditions import Condition
from sketchlake.sql.evaluator import Clock, Evaluator
from sketchlake.sql.types import TEXT, sql_type
from sketchlake.sql.values import NeedsSpark

# While the steps run, `where` and the rules are also columns. The NUL keeps their names apart from users' columns.
_WHERE = "\0where"
_RULE = "\0rule "

Types = dict[str, pa.DataType]


@dataclass
class Step:
    """Computes one column from other columns."""

    name: str
    inputs: dict[str, str]  # maps the step's name for each column to the batch's name
    make: Evaluator | Derivation
    types: Types = field(default_factory=dict)  # the types of the inputs, for a file that lacks them
    live: frozenset[str] = frozenset()  # for `where`, the columns that are still needed afterwards

    @property
    def drops_rows(self) -> bool:
        return self.name == _WHERE

    def given(self, batch: Batch) -> dict[str, pa.Array]:
        columns = {}
        for name, source in self.inputs.items():
            column = batch.columns[source]
            is_absent = column.type == TEXT and column.null_count == len(column)
            columns[name] = pa.nulls(len(column), self.types[name]) if is_absent else column
        return columns

    def run(self, supply: Iterable[Supplied]) -> Iterator[Supplied]:
        for batch in supply:
            if not isinstance(batch, Batch):
                yield batch
            elif batch.rows:
                yield from self.with_result(batch, self.make(self.given(batch), batch.rows))

    def with_result(self, batch: Batch, result: pa.Array) -> Iterator[Supplied]:
        if not self.drops_rows:
            yield Batch(batch.columns | {self.name: result}, batch.file)
            return
        batch = Batch({name: column for name, column in batch.columns.items() if name in self.live}, batch.file)
        if result.true_count < len(result):
            yield Filtered(len(result) - result.true_count)
            batch = batch.where(result)
        yield batch


# Returns the result type of a step that only Spark can evaluate.
SparkTyper = Callable[[Step, Evaluator], pa.DataType]


@dataclass
class Plan:
    """All the steps of a source, in order. The plan is sent to every task."""

    steps: list[Step]
    columns: dict[str, str]  # maps the job's name for each column to the batch's name
    labels: frozenset[str]  # the computed columns that have few distinct values
    spark_steps: frozenset[str] = frozenset()

    @classmethod
    def of(cls, request: Request, clock: Clock) -> Plan:
        """`where` comes as early as possible, so that no other step works on the rows that it removes."""

        def step(name: str, what: str, maker: Condition | Derivation, is_test: bool = False) -> Step:
            make = Evaluator(what, maker, clock, is_test) if isinstance(maker, Condition) else maker
            return Step(name, {column: request.spelling(column) for column in maker.columns()}, make)

        def computing(names: list[str]) -> list[Step]:
            return [step(name, f"the column {name}", request.computed[name]) for name in names]

        first = request.computed_for(request.where.columns()) if request.where else []
        steps = computing(first)
        steps += [step(_WHERE, "`where`", request.where, is_test=True)] if request.where else []
        steps += computing([name for name in request.computed_for(request.used_columns) if name not in first])
        steps += [step(_RULE + name, f"the rule {name}", rule, True) for name, rule in request.conditions.items()]
        columns = {name: request.spelling(name) for name in request.columns}
        if request.where:
            later = (source for each in steps[len(first) + 1 :] for source in each.inputs.values())
            steps[len(first)].live = frozenset([*columns.values(), *later])
        labels = {name for name in request.labels if name not in request.required and columns[name] in request.computed}
        return cls(steps, columns, frozenset(labels))

    def check(self, request: Request, stored: Mapping[str, pa.DataType], in_spark: SparkTyper | None = None) -> None:
        """Find each step's types from the types of the stored columns.

        Without `in_spark`, this may raise NeedsSpark.
        """
        types = {name: sql_type(kind) for name, kind in stored.items()}
        for step in self.steps:
            step.types = {name: types[source] for name, source in step.inputs.items()}
            types[step.name] = self._result_type(step, in_spark)
        for name, source in self.columns.items():
            if source in request.computed:
                _check_shape(request, name, types[source])

    def _result_type(self, step: Step, in_spark: SparkTyper | None) -> pa.DataType:
        if not isinstance(step.make, Evaluator):
            return sql_type(step.make.result_type(step.types))
        try:
            if step.name not in self.spark_steps:
                return step.make.translated(step.types)[1].type
        except NeedsSpark as error:
            if in_spark is None:
                raise NeedsSpark(f"evaluating `{error}` in {step.make.what}") from None
        assert in_spark is not None
        self.spark_steps |= {step.name}
        return in_spark(step, step.make)

    def run(self, supply: Iterable[Supplied], steps: list[Step] | None = None) -> Iterator[Supplied]:
        """Run the batches through `steps`, by default all steps. Yield them with the columns that the job requested."""
        for batch in run_steps(self.steps if steps is None else steps, supply):
            if isinstance(batch, Batch) and self.steps:
                columns = {name: self._delivered(name, batch.columns[own]) for name, own in self.columns.items()}
                rules = {name.removeprefix(_RULE): own for name, own in batch.columns.items() if name.startswith(_RULE)}
                batch = Batch(columns, batch.file, rules)
            yield batch

    def _delivered(self, name: str, column: pa.Array) -> pa.Array:
        return column.dictionary_encode() if name in self.labels and is_text(column.type) else column


def run_steps(steps: list[Step], supply: Iterable[Supplied]) -> Iterator[Supplied]:
    """This is a loop, because nesting a generator for each of a thousand rules would overflow the stack."""
    for supplied in supply:
        results = [supplied]
        for step in steps:
            results = list(step.run(results))
        yield from (each for each in results if not isinstance(each, Batch) or each.rows)


def _check_shape(request: Request, name: str, kind: pa.DataType) -> None:
    if name in request.lists and not is_list_of_values(kind):
        raise UserError(f"The column {name} is a {kind}. Make it an array of single values.")
    may_be_list = name in request.lists or request.may_be_list(name)
    if not (is_single_value(kind) or (may_be_list and is_list_of_values(kind))):
        raise UserError(f"The column {name} is a {kind}. Make it a single value.")
