"""Centroids for an RHVAE's metric, and mini-batches of neighbouring samples. All of it runs on the host.

The algorithms and their use of the random stream are those of Clustering.jl, so a seed gives Julia's centroids.
"""

from .kmeans import centroids_kmeans
from .kmedoids import centroids_kmedoids
from .neighbours import locality_sampler

__all__ = ["centroids_kmeans", "centroids_kmedoids", "locality_sampler"]
