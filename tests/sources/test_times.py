from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from sketchlake.days import day_number
from sketchlake.sources.times import AMBIGUOUS, IMPLAUSIBLE, MISSING, UNREADABLE, to_days

MARCH_1, MARCH_2 = day_number(date(2026, 3, 1)), day_number(date(2026, 3, 2))
INSTANT = 1_772_379_000  # 1 March 15:30 in UTC, and so 2 March in Tokyo

WRITTEN = {
    "2026-03-01T15:30:00Z": MARCH_2,
    "2026-03-01T14:59:59.999999999Z": MARCH_1,
    "2026-03-01 15:30:00": MARCH_1,
    "2026-03-01 15:30:00 UTC": MARCH_2,
    "2026-03-01T10:30:00-05:00": MARCH_2,
    "2026-03-02T00:30:00+1000": MARCH_1,
    "2026-03-01 20:45+05:45": MARCH_2,
    "2026-03-01": MARCH_1,
    " 2026-03-01 ": MARCH_1,
    "2026/3/1 9:05": MARCH_1,
    "2026年3月1日 23:00": MARCH_1,
    "01.03.2026 23:00:00": MARCH_1,
    "1 Mar 2026": MARCH_1,
    "01-Mar-2026": MARCH_1,
    "March 1, 2026 3:30 PM UTC": MARCH_2,
    "March 1, 2026 12:30 AM UTC": MARCH_1,
    "01/Mar/2026:15:30:00 +0000": MARCH_2,
    "Sun, 01 Mar 2026 15:30:00 GMT": MARCH_2,
    "20260301": MARCH_1,
    "20260301235959": MARCH_1,
    "20260301T153000Z": MARCH_2,
    f"{INSTANT}": MARCH_2,
    f"{INSTANT}.25": MARCH_2,
    f"{INSTANT}000": MARCH_2,
    f"{INSTANT}000000": MARCH_2,
    "": MISSING,
    None: MISSING,
    "yesterday": UNREADABLE,
    "12:30": UNREADABLE,
    "March 2026": UNREADABLE,
    "2026-02-30": UNREADABLE,
    "2026-13-01": UNREADABLE,
    "2026-03-01 25:00:00": UNREADABLE,
    "2026-03-01 10:00:00 CST": UNREADABLE,
    "two\nlines": UNREADABLE,
    "01/03/2026": AMBIGUOUS,
    "13/03/2026 10:00": AMBIGUOUS,
    "26-03-01": AMBIGUOUS,
    "0": IMPLAUSIBLE,
    "-5": IMPLAUSIBLE,
    "1970-01-01T00:00:00Z": IMPLAUSIBLE,
    "9999-12-31": IMPLAUSIBLE,
    "9" * 30: IMPLAUSIBLE,
    "1.77238E+12": UNREADABLE,  # a spreadsheet has rounded it by hours
}


@pytest.mark.parametrize(("text", "day"), WRITTEN.items())
def test_text_alone(text, day):
    assert to_days(pa.array([text], pa.string()), "Asia/Tokyo").tolist() == [day]


def test_text_reads_the_same_beside_any_other():
    assert to_days(pa.array(WRITTEN), "Asia/Tokyo").tolist() == list(WRITTEN.values())


def test_date_order_settles_slashes():
    written = pa.array(["01/03/2026", "13/03/2026"])
    assert to_days(written, "UTC", "dmy").tolist() == [MARCH_1, MARCH_1 + 12]
    assert to_days(written, "UTC", "mdy").tolist() == [day_number(date(2026, 1, 3)), UNREADABLE]


@pytest.mark.parametrize(
    ("column", "days"),
    [
        (
            pa.array([INSTANT, INSTANT * 10**3, INSTANT * 10**6, INSTANT * 10**9, None, 0]),
            [MARCH_2] * 4 + [MISSING, IMPLAUSIBLE],
        ),
        (pa.array([INSTANT], pa.int32()), [MARCH_2]),
        (pa.array([INSTANT + 0.5, float("nan"), float("inf")]), [MARCH_2, MISSING, IMPLAUSIBLE]),
        (pa.array([Decimal(INSTANT)]), [MARCH_2]),
        (pa.array([INSTANT], pa.timestamp("s", "America/New_York")), [MARCH_2]),
        (pa.array([INSTANT * 10**9], pa.timestamp("ns")), [MARCH_1]),
        (pa.array([date(2026, 3, 1), date(1, 1, 1)]), [MARCH_1, IMPLAUSIBLE]),
        (pa.array(["2026-03-01"]).dictionary_encode(), [MARCH_1]),
        (pa.nulls(2), [MISSING] * 2),
    ],
)
def test_typed_columns(column, days):
    assert to_days(column, "Asia/Tokyo").tolist() == days


@pytest.mark.parametrize("zone", ["UTC", "America/Sao_Paulo", "Asia/Kathmandu", "Australia/Lord_Howe", "Europe/Oslo"])
@pytest.mark.parametrize("span", [4 * 86_400, 3 * 10**8])
def test_days_equal_zoneinfos(zone, span):
    start = int(datetime(2018, 11, 2, tzinfo=UTC).timestamp())  # Sao Paulo skipped midnight on the 4th
    seconds = start + np.random.default_rng(0).integers(span, size=3000)
    expected = [day_number(datetime.fromtimestamp(second, ZoneInfo(zone)).date()) for second in seconds]
    assert to_days(pa.array(seconds * 1000), zone).tolist() == expected


@pytest.mark.parametrize("stored", [["46082", "46082.99"], [46082, 46082], [46082.0, 46082.99]])
def test_a_spreadsheets_day_number_is_a_local_date(stored):
    assert to_days(pa.array(stored), "Asia/Tokyo").tolist() == [MARCH_1] * 2
