"""Products whose derivatives run code that we choose, at every order of differentiation.

A bilinear map relates a trio of arrays: two factors and their product. Contracting any two gives an array
shaped like the third, and the derivatives of each such contraction are the other two.
"""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from .._core.internals import bilinear_primitive

PRODUCT = 2
"""The place of the product in a trio, after its factors. To compute either of those is to take a gradient."""


def is_ordinary(*arrays: Array) -> bool:
    """Whether such a primitive can take these arrays: not under `shard_map`, explicit sharding or symbolic shapes."""
    types = [jax.typeof(array) for array in arrays]
    meshes = jax.sharding.get_abstract_mesh(), *(aval.sharding.mesh for aval in types)
    known = all(type(size) is int for aval in types for size in aval.shape)
    return known and all(mesh.empty or mesh.are_all_axes_auto for mesh in meshes)


def bilinear(name: str, contract: Callable[..., Array]) -> Callable[..., Array]:
    """`contract` as a primitive.

    Args:
        name: What a jaxpr calls it.
        contract: Called as `contract(a, b, target=i, **params)`, it computes member `i` of the trio from the
            other two, which are given in order.
    """

    def transposed(
        bind: Callable[..., Array], cotangent: Array, a: Any, b: Any, *, target: int, **params: Any
    ) -> Array:
        trio = [a, b]
        trio.insert(target, cotangent)
        unknown = [member is None for member in trio].index(True)
        return bind(*(member for member in trio if member is not None), target=unknown, **params)

    return bilinear_primitive(name, contract, transposed)
