"""Centroids against their defining properties, and the locality sampler against brute force."""

import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn import neighbors

from autoencodertoolkit.utils._clustering import centroids_kmeans, centroids_kmedoids, locality_sampler

KEY = jax.random.key(0)
both = pytest.mark.parametrize("cluster", [centroids_kmeans, centroids_kmedoids])


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@both
@pytest.mark.parametrize("offset", [0, 1e9])
def test_separated_groups_of_images_are_recovered(cluster, offset):
    truth = np.arange(60) % 3
    centres = offset + 100 * normal(4, 3, 2, 3)
    centroids, labels = cluster(centres[..., truth] + normal(4, 3, 2, 60), 3, assign=True, key=KEY)
    np.testing.assert_allclose(centroids[..., labels], centres[..., truth], rtol=0, atol=5)


@both
@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@settings(max_examples=40, derandomize=True, deadline=None)
@given(x=arrays(np.int8, array_shapes(max_side=7), elements=st.integers(0, 1)), data=st.data())
def test_duplicates_leave_no_cluster_empty(cluster, x, data):
    k = data.draw(st.integers(1, x.shape[-1]))
    centroids, labels = cluster(x, k, assign=True, key=KEY)
    assert centroids.shape == (*x.shape[:-1], k)
    assert set(labels) == set(range(k))
    distances = cdist(x.reshape(-1, len(labels)).T, centroids.reshape(-1, k).T)
    np.testing.assert_allclose(distances[np.arange(len(labels)), labels], distances.min(1), atol=1e-6)


@both
def test_a_key_repeats_the_result_and_the_input_is_untouched(cluster):
    x = np.asfortranarray(normal(3, 50))
    np.testing.assert_array_equal(cluster(x, 7, key=KEY), cluster(x, 7, key=KEY))
    assert not np.array_equal(cluster(x, 7), cluster(x, 7))
    np.testing.assert_array_equal(x, normal(3, 50))


@pytest.mark.parametrize(("given_type", "returned"), [("f8", "f8"), ("f4", "f4"), ("i8", "f4"), ("?", "f4")])
def test_kmeans_flattens_column_major_in_the_documented_type(given_type, returned):
    x = (normal(4, 3, 20) > 0).astype(given_type)
    flat = centroids_kmeans(x, 1, reshape_centroids=False)
    assert flat.dtype == returned
    np.testing.assert_allclose(flat[:, 0], x.mean(-1).ravel("F"), atol=1e-6)


@pytest.mark.parametrize(
    "name", ["Euclidean", "SqEuclidean", "cityblock", "cosine", "chebyshev", "seuclidean", "mahalanobis"]
)
def test_medoids_are_a_fixed_point_of_the_exact_iteration(name):
    x = normal(3, 80) * [[1], [3], [9]]
    medoids, labels = centroids_kmedoids(x, 4, name, assign=True, key=KEY)
    distances, chosen = cdist(x.T, x.T, name.lower()), cdist(medoids.T, x.T).argmin(1)
    np.testing.assert_array_equal(labels, distances[chosen].argmin(0))
    for cluster, medoid in enumerate(chosen):
        totals = distances[:, labels == cluster].sum(1)
        assert totals[medoid] == pytest.approx(totals[labels == cluster].min())


def test_a_distance_function_gets_samples_in_their_own_shape():
    x = normal(2, 3, 30)
    medoids = centroids_kmedoids(x, 3, lambda a, b: np.abs(a[1] - b[1]).sum(), key=KEY)
    np.testing.assert_array_equal(medoids[1], centroids_kmedoids(x[1], 3, "manhattan", key=KEY))


@pytest.mark.slow
def test_one_large_cluster_needs_no_distance_matrix():
    x = normal(2, 20_000)
    centroids_kmedoids(x[:, :5], 1)  # Keeps the lazy imports out of the measurement.
    tracemalloc.start()
    medoid = centroids_kmedoids(x, 1, key=KEY)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    central = x.T[np.linalg.norm(x, axis=0) < 0.1]
    assert cdist(medoid.T, x.T).sum() < 1.001 * cdist(central, x.T).sum(1).min()


@both
@pytest.mark.parametrize(
    ("x", "k", "message"),
    [
        ([[1, np.nan, 3]], 2, "x must be finite, got 1 NaN"),
        (np.zeros((3, 0)), 1, r"x must hold samples .* got shape \(3, 0\)"),
        (normal(50, 3), 5, r"n_centroids must be at most .* got 5\. .* pass x\.T"),
        (normal(3, 50), 0, "n_centroids must be at least 1, got 0"),
    ],
)
def test_bad_data_is_rejected(cluster, x, k, message):
    with pytest.raises(ValueError, match=message):
        cluster(x, k)


@pytest.mark.parametrize(
    ("dist", "error"),
    [("nearby", ValueError), ("precomputed", ValueError), (lambda a, b: np.nan, ValueError), (2, TypeError)],
)
def test_bad_distances_are_rejected(dist, error):
    with pytest.raises(error, match="dist"):
        centroids_kmedoids(normal(3, 10), 2, dist)


@pytest.mark.parametrize("tree_type", [KDTree, neighbors.KDTree, neighbors.BallTree])
@pytest.mark.parametrize("shape", [(3,), (40,), (4, 3, 2)])
@pytest.mark.parametrize(("n_secondary", "k"), [(3, 6), (1, 1), (0, 2)])
def test_secondary_samples_are_distinct_neighbours(tree_type, shape, n_secondary, k):
    data = normal(*shape, 40)
    rows = data.reshape(-1, 40, order="F").T
    arguments = data, tree_type(rows), 5, n_secondary, k
    chosen = locality_sampler(*arguments, index=True, key=KEY)
    np.testing.assert_array_equal(locality_sampler(*arguments, key=KEY), data[..., chosen])
    assert len(set(chosen[:5])) == 5
    nearest = cdist(rows[chosen[:5]], rows).argsort(1)[:, :k]
    for secondary, allowed in zip(chosen[5:].reshape(5, n_secondary), nearest, strict=True):
        assert len(set(secondary) & set(allowed)) == n_secondary


@pytest.mark.parametrize("features", [3, 20])
def test_a_tree_on_columns_is_rejected(features):
    data = normal(features, 20)
    with pytest.raises(ValueError, match=r"dist_tree must have the samples of data as its rows.*data\.T"):
        locality_sampler(data, KDTree(data), 2, 1, 2)


@pytest.mark.parametrize(
    ("counts", "argument"),
    [((21, 1, 2), "n_primary"), ((2, 3, 2), "n_secondary"), ((2, 1, 21), "k_neighbors")],
)
def test_impossible_counts_are_rejected(counts, argument):
    data = normal(3, 20)
    with pytest.raises(ValueError, match=f"{argument} must be at most"):
        locality_sampler(data, KDTree(data.T), *counts)
