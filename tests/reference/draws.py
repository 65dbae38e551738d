"""The forest's random numbers, in Python's unbounded integers."""

import itertools

import numpy as np

ROOT, BOOTSTRAP, SHUFFLE = range(3)
UNSEEN_SIDE, LEFT, RIGHT, FEATURE_ORDER, FIRST_CUT = range(-1, 4)


def draw(key, index):
    """SplitMix64, without its lowest bit."""
    state = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return (state ^ state >> 31) >> 1


def tree_key(seed, tree, purpose):
    return draw(draw(seed, tree), purpose)


def bag(seed, tree, n_rows, n_draws, weights):
    """Each row's integer weight in one tree."""
    if weights is not None and len(set(weights)) == 1:
        weights = None
    if n_draws == 0:
        return np.ones(n_rows, np.int64) if weights is None else _whole_weights(weights)
    key = tree_key(seed, tree, BOOTSTRAP)
    numbers = [draw(key, index) for index in range(n_draws)]
    if weights is None:
        rows = [number * n_rows >> 63 for number in numbers]
    else:
        rows = np.searchsorted(np.cumsum(weights) / weights.sum(), np.array(numbers) / 2**63, side="right")
    return np.bincount(rows, minlength=n_rows)


def _whole_weights(weights):
    most = 2**30 - 1
    for unit in (1.0, weights.min()):
        if (weights / unit).sum() <= most and np.allclose(weights / unit, np.rint(weights / unit), rtol=1e-12, atol=0):
            return np.rint(weights / unit).astype(np.int64)
    return np.maximum(np.rint(weights / weights.sum() * (most - len(weights))), 1).astype(np.int64)


def feature_ring(seed, tree, features):
    """A shuffle of a prime number of places. Those beyond the `features` hold None."""
    length = next(n for n in itertools.count(max(len(features), 2)) if all(n % d for d in range(2, n)))
    key, ring = tree_key(seed, tree, SHUFFLE), []
    for place in range(length):
        ring.append(features[place] if place < len(features) else None)
        other = draw(key, place) * (place + 1) >> 63
        ring[place], ring[other] = ring[other], ring[place]
    return ring


def feature_order(ring, node_key):
    upper, lower = divmod(draw(node_key, FEATURE_ORDER), 2**32)
    start, step = upper * len(ring) >> 31, 1 + (lower * (len(ring) - 1) >> 32)
    return (ring[(start + count * step) % len(ring)] for count in range(len(ring)))
