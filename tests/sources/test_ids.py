from decimal import Decimal

import pyarrow as pa
import pytest

from sketchlake.sources.ids import as_text, has_lost_digits, id_faults, id_text


@pytest.mark.parametrize(
    "column",
    [
        pa.array([12346], pa.int32()),
        pa.array([12346], pa.uint64()),
        pa.array([12346.0]),
        pa.array([12346.0], pa.float32()),
        pa.array([Decimal("12346.000")]),
        pa.array(["12346"], pa.large_string()),
        pa.array(["12346"], pa.string_view()),
        pa.array([b"12346"]),
        pa.array(["12346"]).dictionary_encode(),
    ],
    ids=lambda column: str(column.type),
)
def test_an_id_is_its_text(column):
    assert id_text([column], untyped=False).to_pylist() == ["12346"]


def test_numbers_keep_every_digit():
    assert as_text(pa.array([1e15, 0.5, -0.0, float("nan"), None])).to_pylist() == [
        "1" + "0" * 15,
        "0.5",
        "0",
        None,
        None,
    ]
    assert as_text(pa.array(map(Decimal, ["100", "0.500000000", "0"]))).to_pylist() == ["100", "0.5", "0"]


def test_only_untyped_text_drops_a_zero_fraction():
    column = pa.array(["12346.0", "007", "1.50", "a.0", ""])
    assert id_text([column], untyped=True).to_pylist() == ["12346", "007", "1.50", "a.0", None]
    assert id_text([column], untyped=False).to_pylist() == ["12346.0", "007", "1.50", "a.0", None]


def test_parts_of_an_id_cannot_run_together():
    parts = [pa.array(["a:b", "a", "a\\", "x", ""]), pa.array(["c", "b:c", "b", None, "y"])]
    assert id_text(parts, untyped=False).to_pylist() == ["a\\:b:c", "a:b\\:c", "a\\\\:b", None, None]


def test_ids_that_lost_digits_are_found():
    assert has_lost_digits(pa.array([2.0**53, 2.0**53 - 1, None]), False).tolist() == [True, False, False]
    assert has_lost_digits(pa.array([2e7], pa.float32()), False).tolist() == [True]
    assert has_lost_digits(pa.array(["1.23457E+15", "12e45", "1.5"]), True).tolist() == [True, False, False]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(2)])
def test_bytes_that_are_not_text_are_no_id(kind):
    faults = [rows for _, rows in id_faults([pa.array([b"ok", b"\xff\x00"], kind)], untyped=False)]
    assert (faults[0] | faults[1]).tolist() == [False, True]
