"""Geohashes, covers, distances and datums against libraries and brute force."""

import numpy as np
import pygeohash
import pytest
from pyproj import Geod

from oracles import haversine, scatter
from sketchlake.geo import cover, datums, geohash, sphere

HARD_SPOTS = [(90, 0), (-90, 33), (89.9999, -170), (85, 10), (0, 180), (0, -180), (0, 0), (45, 179.999), (-70, -179.9)]


def random_points(rng, count):
    return np.degrees(np.arcsin(rng.uniform(-1, 1, count))), rng.uniform(-180, 180, count)


def stops_at(lat, lon):
    points = sphere.vectors(np.atleast_1d(lat).astype(float), np.atleast_1d(lon).astype(float))
    return sphere.Legs(points, points)


def holds(ranges, lat, lon):
    codes = geohash.encode(lat, lon)
    return cover.overlap(*cover.unite(ranges), codes, codes)


def test_geohashes_equal_a_librarys_on_and_beside_the_edges_of_cells():
    rng = np.random.default_rng(1)
    edges = rng.integers(-(2**29), 2**29, (2, 500)) * np.array([[180], [360]]) / 2**30
    spots = [random_points(rng, 2000), edges, np.nextafter(edges, -1000), np.array(HARD_SPOTS).T]
    lat, lon = np.concatenate(spots, axis=1)
    codes = geohash.encode(lat, lon)
    expected = [pygeohash.encode(*point, 12) for point in zip(lat.tolist(), lon.tolist(), strict=True)]
    assert geohash.texts(codes).to_pylist() == expected
    assert geohash.texts(codes, 5).to_pylist() == [text[:5] for text in expected]
    assert list(map(geohash.code_of, expected)) == codes.tolist()


def test_distances_are_great_circles_and_near_the_ellipsoids():
    rng = np.random.default_rng(2)
    (lat_a, lon_a), (lat_b, lon_b) = random_points(rng, 1000), random_points(rng, 1000)
    found = sphere.distance(lat_a, lon_a, lat_b, lon_b)
    assert found == pytest.approx(haversine(lat_a, lon_a, lat_b, lon_b), rel=1e-9)
    assert found == pytest.approx(Geod(ellps="WGS84").inv(lon_a, lat_a, lon_b, lat_b)[2], rel=0.006)


@pytest.mark.parametrize("radius", [0, 10, 200, 50_000, 1e6, 1.2e7, sphere.FARTHEST])
def test_no_cover_misses_a_point(radius):
    rng = np.random.default_rng(3)
    for lat, lon in [*HARD_SPOTS, *zip(*random_points(rng, 15), strict=True)]:
        inside = scatter(rng, lat, lon, radius * np.minimum(1, 1.2 * np.sqrt(rng.random(1500))))
        ranges = cover.cover(stops_at(lat, lon), radius, 64)
        assert len(ranges.low) <= 64
        assert holds(ranges, *inside).all()
        assert holds(cover.box_cells(np.array([lat]), np.array([lon]), radius).ranges(), *inside).all()


@pytest.mark.parametrize("radius", [10, 200, 50_000, 1e6])
def test_a_cover_is_tight(radius):
    rng = np.random.default_rng(4)
    for lat, lon in [(59.91, 10.75), (0, 0), (-33, 180), (71, 25)]:
        metres = 3 * radius * np.sqrt(rng.random(30_000))
        covered = holds(cover.cover(stops_at(lat, lon), radius, 64), *scatter(rng, lat, lon, metres))
        assert covered.sum() <= 1.3 * (metres <= radius).sum()


def test_ranges_as_text_select_what_their_codes_do():
    rng = np.random.default_rng(5)
    for lat, lon in [(89.9, 179.9), (-89.9, -179.9), (59.9, 10.7)]:
        points, ranges = scatter(rng, lat, lon, rng.uniform(0, 1e5, 300)), cover.cover(stops_at(lat, lon), 4e4, 64)
        bounds = list(zip(*map(geohash.bounds, cover.unite(ranges)), strict=True))
        texts = geohash.texts(geohash.encode(*points)).to_pylist()
        assert [any(low <= text < high for low, high in bounds) for text in texts] == holds(ranges, *points).tolist()


@pytest.mark.parametrize("ends", [(59.91, 10.75, 59.43, 10.66), (10, 179.8, 10.3, -179.7), (89.8, 0, 89.7, 175)])
def test_the_distance_to_a_leg_is_that_to_the_nearest_of_many_points_on_it(ends):
    rng = np.random.default_rng(6)
    way = np.array(Geod(a=6_371_008.8, f=0).npts(*ends[1::-1], *ends[:1:-1], 5000, initial_idx=0, terminus_idx=0))
    lat, lon = scatter(rng, *way[2500, ::-1], rng.uniform(0, 45_000, 600))
    expected = haversine(lat[:, None], lon[:, None], way[:, 1], way[:, 0]).min(1)
    leg = sphere.Legs(stops_at(*ends[:2]).starts, stops_at(*ends[2:]).starts)
    assert leg.nearest(sphere.vectors(lat, lon))[1] == pytest.approx(expected, abs=8)
    covered = holds(cover.cover(leg, 3000, 1024), lat, lon)
    assert covered[expected <= 3000].all()
    assert ends[0] > 89 or not covered[expected > 4000].any()  # cells are slivers at a pole


def test_the_nearest_of_many_stops_is_the_first_of_equals():
    rng = np.random.default_rng(7)
    stops, (lat, lon) = np.tile(random_points(rng, 200), 2), random_points(rng, 3000)
    each = haversine(lat[:, None], lon[:, None], *stops)
    found, metres = stops_at(*stops).nearest(sphere.vectors(lat, lon))
    assert found.tolist() == each.argmin(1).tolist()
    assert metres == pytest.approx(each.min(1))


@pytest.mark.parametrize(
    ("datum", "true", "shown"),
    [
        ("gcj02", (39.915, 116.404), (39.91640428150164, 116.41024449916938)),  # the example of `coordtransform`
        ("gcj02", (31.1774276, 121.5272106), (31.17530398364597, 121.531541859215)),  # and of `eviltransform`
    ],
)
def test_datums_agree_with_published_examples(datum, true, shown):
    assert sphere.distance(*datums.to_wgs84(*np.array(shown), datum), *np.array(true)) < 0.01


def test_bd09_is_a_further_shift_and_both_come_back():
    gcj = datums.to_wgs84(np.array(39.915), np.array(116.404), "gcj02")
    assert datums.from_wgs84(*gcj, "bd09") == pytest.approx((39.92133699351022, 116.41036949371029), abs=1e-7)
    lat, lon = np.random.default_rng(8).uniform([18, 75], [53, 134], (2000, 2)).T
    for datum in ("gcj02", "bd09"):
        assert sphere.distance(lat, lon, *datums.to_wgs84(*datums.from_wgs84(lat, lon, datum), datum)).max() < 0.05
