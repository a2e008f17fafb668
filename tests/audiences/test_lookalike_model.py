"""The visits of `lookalike` against Python sets, and its model against scikit-learn."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sketchlake.arrays.buffers import offsets_of
from sketchlake.audiences.jobs import lookalike_model
from sketchlake.audiences.jobs.visits import NO_VISIT, VISITS, Visits
from sketchlake.engine.channels import Inbox


def marks_of(batches):
    marks = {}
    for visits in batches:
        for user, code in zip(np.repeat(visits.users, np.diff(visits.offsets)), visits.codes, strict=True):
            if code != NO_VISIT:
                visit = user, visits.segments[code // 2]
                marks[visit] = marks.get(visit, 0) | code % 2
    return marks


def test_sent_visits_are_united_by_user():
    rng = np.random.default_rng(0)
    batches = []
    for segments, rows in ((5, 30), (200, 300), (1, 0), (80_000, 20_000)):  # Their codes have different sizes.
        offsets = offsets_of(rng.integers(6, size=rows))
        codes = rng.integers(NO_VISIT, 2 * segments, offsets[-1], np.int32)
        batches.append(Visits(rng.integers(50, size=rows), offsets, codes, rng.permutation(segments)))
    sent = (message for visits in batches for message in visits.by_user(np.arange(len(visits.users))).to(0))
    received = Visits.received(Inbox(0, sent)[VISITS])
    united = received.by_user(np.arange(len(received.users)))
    expected = marks_of(batches)
    assert marks_of([united]) == expected
    assert (len(united.users), len(united.codes)) == (50, len(expected))


def test_the_model_is_the_logistic_regression_of_its_features():
    rng = np.random.default_rng(0)
    has = rng.random((4000, 60)) < 0.9 / np.arange(1, 61)
    is_member = rng.random(len(has)) < 1 / (1 + np.exp(1 - has @ rng.normal(size=60)))
    evidence = lookalike_model.Evidence(sparse.csr_array(has.astype(float)), rng.permutation(60))
    sizes = has.sum(axis=1)
    is_used = sizes > 0
    is_held_out = is_used & (rng.random(len(has)) < 0.2)
    model, held_out_scores = lookalike_model.fit(evidence, is_member, is_held_out, 0)
    levels = np.eye(48)[(3 * np.log2(sizes + 1)).astype(int)]
    features = np.hstack([has * np.maximum(sizes, 1)[:, None] ** -0.25, levels])

    def fitted(rows):
        return LogisticRegression(C=0.7, solver="newton-cholesky", tol=1e-10).fit(features[rows], is_member[rows])

    assert model.scores(evidence) == pytest.approx(fitted(is_used).predict_proba(features)[:, 1], abs=0.003)
    expected = fitted(is_used & ~is_held_out).decision_function(features[is_held_out])
    assert held_out_scores == pytest.approx(expected, abs=0.02)
