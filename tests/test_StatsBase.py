"""The transforms against their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoencodertoolkit import StatsBase
from autoencodertoolkit.StatsBase import UnitRangeTransform, ZScoreTransform

X = np.float32([[0, -0.5, 0.5], [0, 1, 2]])
matrices = st.builds(
    lambda seed, shape: 3 + 5 * np.random.default_rng(seed).standard_normal(shape),
    st.integers(0, 99),
    st.tuples(st.integers(2, 6), st.integers(2, 6)),
)


@given(x=matrices, dims=st.sampled_from([1, 2]))
def test_standardised_features_have_their_moments_and_range(x, dims):
    z, u = (StatsBase.standardize(kind, x, dims=dims) for kind in (ZScoreTransform, UnitRangeTransform))
    found = z.mean(dims - 1), z.std(dims - 1, ddof=1) - 1, u.min(dims - 1), u.max(dims - 1) - 1
    np.testing.assert_allclose(found, 0, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (ZScoreTransform, {}, [[0, -1, 1], [-1, 0, 1]]),
        (ZScoreTransform, {"center": False}, [[0, -1, 1], [0, 1, 2]]),
        (ZScoreTransform, {"scale": False}, [[0, -0.5, 0.5], [-1, 0, 1]]),
        (UnitRangeTransform, {}, [[0.5, 0, 1], [0, 0.5, 1]]),
        (UnitRangeTransform, {"unit": False}, [[0, -0.5, 0.5], [0, 0.5, 1]]),
    ],
)
def test_options_and_the_way_back(kind, options, expected):
    t = StatsBase.fit(kind, X, dims=2, **options)
    y = StatsBase.transform(t, X)
    assert (t.len, t.dims, y.dtype, y.tolist()) == (2, 2, np.float32, expected)
    assert StatsBase.reconstruct(t, y).tolist() == X.tolist()
    assert StatsBase.transform(t, X[:, 1]).tolist() == y[:, 1].tolist()
    assert jax.jit(StatsBase.transform)(t, jnp.array(X)).tolist() == expected


def test_a_vector_is_one_feature():
    assert StatsBase.standardize(ZScoreTransform, [1, 2, 3]).tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: StatsBase.fit(ZScoreTransform, X, dims=0), ValueError, "dims must be at least 1"),
        (lambda: StatsBase.fit(ZScoreTransform, X[0], dims=2), ValueError, "dims counts from 1"),
        (lambda: StatsBase.fit(ZScoreTransform, X[:, :1]), ValueError, "at least 2 samples"),
        (lambda: StatsBase.fit(ZScoreTransform, X[None]), ValueError, "a matrix or a vector"),
        (lambda: StatsBase.fit(ZScoreTransform, X, unit=True), TypeError, "options are center, scale"),
        (lambda: StatsBase.fit("zscore", X), TypeError, "kind must be"),
        (lambda: StatsBase.transform(StatsBase.fit(ZScoreTransform, X), X.T), ValueError, r"shape \(2, samples\)"),
        (lambda: ZScoreTransform(3, 2, [0, 0], []), ValueError, r"mean must have shape \(3,\)"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
