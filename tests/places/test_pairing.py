"""The inner loops of `nearby-join` against the distance from every leg to every place."""

import numpy as np
import pytest

from sketchlake.geo import geohash, sphere
from sketchlake.places.jobs.pairing import near_places
from sketchlake.places.jobs.place_tree import place_tree
from sketchlake.places.jobs.trips import Trips


def tree_of(lat, lon):
    codes = geohash.encode(lat, lon)
    return place_tree(sphere.vectors(lat, lon)[np.argsort(codes)], np.sort(codes))


def brute_force(trips, places, radius, limit):
    for trip in range(len(trips)):
        legs = np.arange(*trips.leg_offsets[trip : trip + 2])
        stops = np.arange(*trips.stop_offsets[trip : trip + 2])
        to_legs = trips.legs.distance(legs, places[:, None])
        to_stops = sphere.between(trips.stops[stops], places[:, None])
        metres = to_legs.min(1)
        for place in np.argsort(metres)[: min((metres <= radius).sum(), limit or len(places))]:
            leg = legs[(to_legs[place] <= metres[place] + sphere.TIE).argmax()]
            yield (stops[to_stops[place].argmin()], place, trips.first_stops[leg]), metres[place]


@pytest.mark.parametrize("seed", range(16))
def test_pairs_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    centre = sphere.vectors(*rng.choice([[60.0, 10.0], [89.99, 0.0], [-17.0, 180.0]]))
    spread = 10 ** rng.uniform(-5, 0)

    def around(offsets):
        return sphere.coordinates(centre + spread * offsets)

    tree = tree_of(*around(rng.normal(size=(rng.choice([1, 33, 200, 1000]), 3))))
    sizes = [1, 2, 1, 5, 60]
    walks = around(np.concatenate([rng.normal(0, size**-0.5, (size, 3)).cumsum(0) for size in sizes]))
    offsets = np.cumsum([0, *sizes])
    along = Trips.of_legs(*walks, np.full(sum(sizes), -1), offsets)
    for trips in (Trips.of_stops(*walks, offsets), along):
        for share, limit in ((0.2, None), (3, None), (3, 4)):
            radius = min(share * spread * sphere.EARTH_RADIUS, sphere.FARTHEST)
            batches = near_places(trips, tree, radius, limit)
            found = [
                ((stop, place, leg), metres) for each in batches for stop, place, metres, leg in zip(*each, strict=True)
            ]
            expected = dict(brute_force(trips, tree.places, radius, limit))
            assert len(found) == len(expected)
            assert dict(found) == pytest.approx(expected, abs=1e-4)


def test_a_trip_that_returns_the_same_way_gives_its_first_leg():
    rng = np.random.default_rng(0)
    tree = tree_of(rng.uniform(60.01, 60.02, 200), rng.uniform(10.01, 10.02, 200))
    trips = Trips.of_legs(np.array([60, 60.03, 60]), np.array([10, 10.03, 10]), np.full(3, -1), np.array([0, 3]))
    (pairs,) = near_places(trips, tree, 5000, None)
    assert pairs.leg.tolist() == trips.legs.nearest(tree.places)[0].tolist() == [0] * 200


def test_batches_split_between_trips():
    tree = tree_of(np.full(1000, 60.0), np.full(1000, 10.0))
    trips = Trips.of_stops(np.full(400, 60.0), np.full(400, 10.0), np.arange(0, 401, 2))
    batches = list(near_places(trips, tree, 0, None))
    assert len(batches) > 1
    assert np.bincount(np.concatenate([each.stop for each in batches])).tolist() == [1000, 0] * 199 + [1000]
