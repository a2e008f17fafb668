"""The input columns of an expression. They are renamed to c0, c1 and so on, which is safe in any SQL dialect."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from sketchlake.sql.conditions import Condition, column_name
from sketchlake.sql.text_uses import TextUses
from sketchlake.sql.types import INSTANT, TEXT


class Reading(Enum):
    """How a column is converted before the expression gets it."""

    AS_STORED = auto()
    TIMES = auto()  # text is read as a time, in any form that a log's time may have
    TRIED_TIMES = auto()  # the same, but invalid text becomes null and does not stop the run
    USUAL_HOSTS = auto()


class Input(NamedTuple):
    column: str
    type: pa.DataType
    reading: Reading = Reading.AS_STORED


class TypedExpression:
    """An expression together with the types of its columns. The input at index 3 of `inputs` is named `c3`."""

    def __init__(self, condition: Condition, types: Mapping[str, pa.DataType]) -> None:
        self.text = condition.text
        self.tree = condition.parse_as_written()
        self.uses = TextUses(types)
        # The other names are keywords, such as the unit in timestampadd(HOUR, 1, ts).
        self.columns = [node for node in self.tree.find_all(exp.Column) if column_name(node) in types]
        self.inputs = list(dict.fromkeys(map(self.input_of, self.columns)))

    def input_of(self, node: exp.Column) -> Input:
        name = column_name(node)
        kind = self.uses.types[name]
        if kind == TEXT and self.uses.is_used_as_time(node):
            is_tried = isinstance(node.parent, exp.TryCast) and bool(node.parent.args.get("safe"))
            return Input(name, INSTANT, Reading.TRIED_TIMES if is_tried else Reading.TIMES)
        return Input(name, kind)

    def name_of(self, node: exp.Column) -> str:
        return self.name_for(self.input_of(node))

    def name_for(self, wanted: Input) -> str:
        """Return the name of an input, and add the input if it is new."""
        if wanted not in self.inputs:
            self.inputs.append(wanted)
        return f"c{self.inputs.index(wanted)}"
