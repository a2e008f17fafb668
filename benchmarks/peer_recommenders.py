"""The peers of `recommend`. Each is fitted on events, and then scores every item for each row of given items."""

import numpy as np
from scipy import sparse

_EASE_ITEMS = 4000  # the most popular. Its time grows with the cube of the items.


def recency(events, half_life):
    return 0.5 ** ((events["time"].max() - events["time"]) / half_life)


def interactions(events, items, half_life):
    """Users by items, each with the weight of their last event."""
    last = events.assign(weight=recency(events, half_life)).query("weight > 0.001")
    last = last.drop_duplicates(["user", "item"], keep="last")
    users = last["user"].factorize()[0]
    return sparse.csr_matrix((last["weight"], (users, last["item"])), (users.max() + 1, items), np.float32)


def popular(events, items, half_life):
    counts = np.bincount(events["item"], recency(events, half_life), items).astype(np.float32)
    return lambda given: np.tile(counts, (given.shape[0], 1))


def ease(events, items, half_life, penalty):
    """Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019."""
    matrix = interactions(events, items, half_life)
    chosen = np.argsort(-matrix.sum(axis=0).A1)[:_EASE_ITEMS]
    matrix = matrix[:, chosen].sqrt()
    inverse = np.linalg.inv((matrix.T @ matrix).toarray() + penalty * np.eye(len(chosen), dtype=np.float32))
    weights = inverse / -np.diag(inverse)
    np.fill_diagonal(weights, 0)

    def score(given):
        scores = np.zeros(given.shape, np.float32)
        scores[:, chosen] = given[:, chosen] @ weights
        return scores

    return score


def als(events, items, half_life, factors, alpha):
    from implicit.cpu.als import AlternatingLeastSquares

    matrix = interactions(events, items, half_life)
    matrix = matrix[matrix.getnnz(axis=1) > 1]
    matrix.data = 1 + alpha * matrix.data
    model = AlternatingLeastSquares(factors, regularization=10, iterations=10, random_state=0)
    model.fit(matrix, show_progress=False)

    def score(given):
        given = given.copy()
        given.data = 1 + alpha * given.data
        return model.recalculate_user(np.arange(given.shape[0]), given) @ model.item_factors.T

    return score
