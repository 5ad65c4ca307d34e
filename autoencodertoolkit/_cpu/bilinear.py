"""Products whose derivatives run code that we choose, at every order of differentiation.

A bilinear map relates a trio of arrays: two factors and their product. Contracting any two gives an array
shaped like the third, and the derivatives of each such contraction are the other two.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array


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
    primitive = Primitive(name)

    def result_type(a: Any, b: Any, **params: Any) -> Any:
        return a.update(shape=jax.eval_shape(partial(contract, **params), a, b).shape, weak_type=False)

    def transpose(cotangent: Array, a: Any, b: Any, *, target: int, **params: Any) -> list[Array | None]:
        trio = [a, b]
        trio.insert(target, ad.instantiate_zeros(cotangent))
        unknown = [ad.is_undefined_primal(v) for v in trio].index(True)
        del trio[unknown]
        result = primitive.bind(*trio, target=unknown, **params)
        return [result if ad.is_undefined_primal(v) else None for v in (a, b)]

    def batch(operands: tuple[Array, Array], in_axes: tuple[int | None, ...], **params: Any) -> tuple[Array, int]:
        return jax.vmap(partial(contract, **params), tuple(in_axes))(*operands), 0

    primitive.def_impl(contract)
    primitive.def_abstract_eval(result_type)
    ad.defjvp(
        primitive,
        lambda tangent, a, b, **params: primitive.bind(tangent, b, **params),
        lambda tangent, a, b, **params: primitive.bind(a, tangent, **params),
    )
    ad.primitive_transposes[primitive] = transpose
    batching.primitive_batchers[primitive] = batch
    mlir.register_lowering(primitive, mlir.lower_fun(contract, multiple_results=False))
    return primitive.bind
