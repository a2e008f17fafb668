"""Plain Python answers to compare with."""

import re
import unicodedata
from collections import Counter, defaultdict
from itertools import combinations

import numpy as np


def shingle_set(text, length):
    words = re.findall(
        r"[\u3040-\u30fa\u30fc\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]+",
        unicodedata.normalize("NFKC", text).casefold(),
    )
    return {tuple(words[i : i + length]) for i in range(max(1, len(words) - length + 1))} - {()}


def shared_counts(sets):
    holders = defaultdict(list)
    for name in sorted(sets):
        for member in sets[name]:
            holders[member].append(name)
    return Counter(pair for names in holders.values() for pair in combinations(names, 2))


def pairs_over(sets, threshold):
    jaccards = {(a, b): both / (len(sets[a]) + len(sets[b]) - both) for (a, b), both in shared_counts(sets).items()}
    return {pair: jaccard for pair, jaccard in jaccards.items() if jaccard >= threshold}


def union_find(edges):
    """Each node's least fellow."""
    parents = {}

    def root(node):
        while parents.setdefault(node, node) != node:
            node = parents[node]
        return node

    for a, b in edges:
        low, high = sorted((root(a), root(b)))
        parents[high] = low
    return {node: root(node) for node in list(parents)}


def haversine(lat_a, lon_a, lat_b, lon_b):
    lat_a, lon_a, lat_b, lon_b = map(np.radians, (lat_a, lon_a, lat_b, lon_b))
    half = np.sin((lat_b - lat_a) / 2) ** 2 + np.cos(lat_a) * np.cos(lat_b) * np.sin((lon_b - lon_a) / 2) ** 2
    return 2 * 6_371_008.8 * np.arcsin(np.sqrt(np.minimum(half, 1)))


def scatter(rng, lat, lon, metres):
    """Points at these distances from a centre, in random directions."""
    from pyproj import Geod

    count = len(metres)
    sphere = Geod(a=6_371_008.8, f=0)
    lons, lats, _ = sphere.fwd(np.full(count, lon), np.full(count, lat), rng.uniform(0, 360, count), metres)
    return lats, lons
