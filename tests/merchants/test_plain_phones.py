"""The compiled parser of plain phone fields agrees with the full parser."""

import numpy as np
import pyarrow as pa
import pytest

from sketchlake.merchants.parsing.phones import parse_phones, phone_numbers


@pytest.mark.parametrize(
    ("country", "start"), [("DE", "089"), ("AT", "01"), ("IT", "06"), ("CN", "010"), ("US", "206")]
)
def test_a_dash_at_any_place_gives_the_numbers_of_the_full_parser(country, start):
    rng = np.random.default_rng(0)
    numbers = [start + "".join(map(str, rng.integers(2, 10, length))) for length in range(5, 11) for _ in range(5)]
    fields = [f"{number[:place]}-{number[place:]}" for number in numbers for place in range(1, len(number))]
    found = parse_phones(pa.array(fields), country)["phones"].to_pylist()
    assert found == [list(phone_numbers(field, country).values()) for field in fields]
