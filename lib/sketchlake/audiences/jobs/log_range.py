"""Finds the terms and days that an exact answer must read from the log.

The last day of the log is not known until the log is read. So the range can be wider than needed, but never narrower.
"""

from collections.abc import Iterator, Sequence
from datetime import date

from sketchlake.audiences.evaluation import range_of
from sketchlake.audiences.expression import ALL, And, During, Expression, Leaf, Not, OnDays, Then, operands_of
from sketchlake.days import DayRange


def _evaluated(expression: Expression) -> Sequence[Expression]:
    """Return the operands that must be evaluated. A NOT that is relative to all users also needs `all`."""
    operands = () if isinstance(expression, Leaf) else operands_of(expression)
    if isinstance(expression, And) and not all(isinstance(operand, Not) for operand in operands):
        return [operand.operand if isinstance(operand, Not) else operand for operand in operands]
    return (ALL, *operands) if isinstance(expression, Not) else operands


def leaves_of(expression: Expression) -> Iterator[Leaf]:
    if isinstance(expression, Leaf):
        yield expression
    for operand in _evaluated(expression):
        yield from leaves_of(operand)


def range_to_read(expressions: Sequence[Expression], within: DayRange, last_sketched: date | None) -> DayRange:
    """Assume that the log reaches at least the last sketched day. If it does not, the job refuses to answer anyway."""
    floor = last_sketched or date.min
    ranges = [own for each in expressions for own in _ranges(each, within, within.last or floor, floor)]
    first = min(own.start for own in ranges)
    last = max(own.end for own in ranges)
    return DayRange(None if first == date.min else first, None if last == date.max else max(first, last))


def _ranges(expression: Expression, within: DayRange, earliest_end: date, floor: date) -> Iterator[DayRange]:
    """Yield the ranges to read. The expression's range is inside `within`, and ends on `earliest_end` or later."""
    if isinstance(expression, During):
        earliest = range_of(expression, earliest_end)
        is_relative = isinstance(expression.first, int) or isinstance(expression.last, int)
        last = None if is_relative and not within.last else range_of(expression, within.end).last
        yield (within := DayRange(earliest.first, last))
        earliest_end = earliest.last or floor
    elif isinstance(expression, Leaf):
        yield within
    elif isinstance(expression, OnDays | Then):
        earliest_end = within.start
    for operand in _evaluated(expression):
        yield from _ranges(operand, within, earliest_end, floor)
