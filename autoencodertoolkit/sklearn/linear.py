"""The linear solution from which the networks of a table start."""

from typing import NamedTuple

import numpy as np

from ..tabular.mixed import LEAST_SIGMA

_MOST_ROUNDS = 100
_TOLERANCE = 2e-3  # of a log variance
_WORK = 2**32
"""The multiplications that all rounds together may take."""
_LEAST_PRIOR_VARIANCE = 0.02


class Factors(NamedTuple):
    """f ~ N(W z + B c + b, diag σ²) with z ~ N(0, I). For a complete row, z has a diagonal posterior.

    Attributes:
        loadings: W, with the strongest factor first.
        offsets: B and, as its last column, b.
        sigma: σ.
    """

    loadings: np.ndarray
    offsets: np.ndarray
    sigma: np.ndarray


def principal_components(features: np.ndarray, condition: np.ndarray, n_latent: int, least: np.ndarray) -> Factors:
    """Those of standardised features of shape `(features, samples)`, with the mean in place of NaN.

    Each σ is at least `least`.
    """
    from sklearn.utils.extmath import randomized_svd

    filled, covariates = np.nan_to_num(features), _with_ones(condition)
    offsets = np.linalg.solve(covariates @ covariates.T + np.eye(len(covariates)), covariates @ filled.T).T
    rest = (filled - offsets @ covariates) / np.sqrt(features.shape[1])
    vectors, values, _ = randomized_svd(rest, min(n_latent, *rest.shape), random_state=0)
    loadings = np.pad(vectors * values, ((0, 0), (0, n_latent - len(values))))
    unexplained = (np.square(rest).sum(1) - np.square(loadings).sum(1)).mean()
    return Factors(loadings, offsets, np.maximum(np.sqrt(max(unexplained, 0.05)), least))


def factor_analysis(features: np.ndarray, condition: np.ndarray, n_latent: int, least: np.ndarray) -> Factors:
    """The variational Bayesian fit (Ilin & Raiko 2010), which leaves NaN out and shrinks what few rows support."""
    loadings, offsets, sigma = principal_components(features, condition, n_latent, least)
    (d, n), known, k = features.shape, ~np.isnan(features), n_latent
    covariates, filled, complete = _with_ones(condition), np.nan_to_num(features), known.all()
    size, seen = k + len(covariates), known.astype(float)
    work = (d + n) * size**2 + d * n * size + 20 * d * size**3 if complete else (d * n + 20 * (d + n) * size) * size**2
    weights, variance = np.hstack([loadings, offsets]), np.square(sigma)
    rounds = min(_MOST_ROUNDS, _WORK // work) if max(d, n) * size**2 <= 2**23 else 0
    squares = weights[:, :, None] * weights[:, None, :] if rounds else np.zeros(0)
    for _ in range(rounds):
        # The posterior of each row's z. Complete rows share their covariance.
        summed = np.tensordot((seen[:, :1] if complete else seen).T / variance, squares[:, :k], 1)
        covariance = np.linalg.inv(np.eye(k) + summed[..., :k])
        pull = (filled.T / variance) @ weights[:, :k] - (summed[..., k:] @ covariates.T[..., None])[..., 0]
        inputs = np.hstack([(covariance @ pull[..., None])[..., 0], covariates.T])
        moments = inputs[:, :, None] * inputs[:, None, :]
        moments[:, :k, :k] += covariance
        # That of each feature's weights, under a prior that is as wide as they have been.
        prior = np.eye(size)
        prior[:k, :k] = np.linalg.inv(squares[:, :k, :k].mean(0) + _LEAST_PRIOR_VARIANCE * np.eye(k))
        totals, products = np.tensordot(seen[:1] if complete else seen, moments, 1), filled @ inputs
        doubt = np.linalg.inv(totals / variance[:, None, None] + prior)
        weights = (doubt @ products[..., None])[..., 0] / variance[:, None]
        squares = weights[:, :, None] * weights[:, None, :] + doubt
        residual = np.square(filled).sum(1) - 2 * (weights * products).sum(1) + (squares * totals).sum((1, 2))
        before, variance = variance, np.maximum((residual + 0.1) / np.maximum(seen.sum(1), 1), np.square(least))
        # Giving z unit covariance changes no prediction, and saves most of the rounds.
        change = np.eye(size)
        change[:k, :k] = np.linalg.cholesky(moments[:, :k, :k].mean(0))
        weights, squares = weights @ change, change.T @ squares @ change
        if np.abs(np.log(variance / before)).max() < _TOLERANCE:
            break
    sigma = np.sqrt(np.maximum(variance, 1.1 * LEAST_SIGMA**2))
    whitened = weights[:, :k] / sigma[:, None]
    loadings = weights[:, :k] @ np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1]
    # Rounding must not decide a factor's sign.
    return Factors(loadings * np.where(np.power(loadings, 3).sum(0) < 0, -1, 1), weights[:, k:], sigma)


def _with_ones(condition: np.ndarray) -> np.ndarray:
    return np.vstack([condition, np.ones(condition.shape[1])])
