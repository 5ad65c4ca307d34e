"""Schedules, centroids, batched linear algebra and gradients."""

from typing import TYPE_CHECKING

from .._core.inputs.absent import explaining
from ._clustering import centroids_kmeans, centroids_kmedoids, locality_sampler
from ._gradients import (
    finite_difference_gradient,
    randn_sample,
    storage_type,
    taylordiff_gradient,
    unit_vector,
    unit_vectors,
)
from ._linalg import sample_MvNormalCanon, slogdet, squared_distances, vec_mat_vec_batched, vec_to_ltri
from ._schedules import cycle_anneal, step_scheduler

__all__ = [
    "centroids_kmeans", "centroids_kmedoids", "cycle_anneal", "finite_difference_gradient",
    "locality_sampler", "randn_sample", "sample_MvNormalCanon", "slogdet", "squared_distances",
    "step_scheduler", "storage_type",
    "taylordiff_gradient", "unit_vector", "unit_vectors", "vec_mat_vec_batched", "vec_to_ltri",
]  # fmt: skip

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = explaining(__name__)
