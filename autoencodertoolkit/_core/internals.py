"""All that the package takes from JAX's private and experimental surface, so that a release breaks one place.

What only makes a program faster is optional: without it the program is the same, and slower.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero as SymbolicZero
from jax.extend import core
from jax.extend.linear_util import wrap_init
from jax.interpreters import ad, batching, mlir, partial_eval

Jaxpr: Any = core.Jaxpr
ClosedJaxpr: Any = core.ClosedJaxpr
JaxprEqn: Any = core.JaxprEqn
Literal: Any = core.Literal
Var: Any = core.Var
Primitive = core.Primitive
subjaxprs = core.jaxprs_in_params
trace_state = core.get_opaque_trace_state
outside_traces = jax.core.eval_context

with outside_traces():
    _EAGER = core.find_top_trace(())

BODIES = {"cond": "branches", "remat2": "jaxpr", "scan": "jaxpr"}
"""The parameter that holds the body of each kind of control flow to which `with_operands` can add operands."""


def is_eager() -> bool:
    """Whether we are outside every JAX transformation."""
    return core.find_top_trace(()) is _EAGER


def with_metadata(function: Callable[..., Any], **metadata: str) -> Callable[..., Any]:
    """`function` as one call that carries hints for XLA, or as it is if JAX has withdrawn those."""
    try:
        from jax.experimental.scheduling_groups import xla_metadata_call
    except ImportError:
        return function
    return xla_metadata_call(function, **metadata)


def bilinear_primitive(name: str, contract: Callable[..., Any], transposed: Callable[..., Any]) -> Callable[..., Any]:
    """`contract(a, b, **params)` as a primitive, or as it is if JAX has withdrawn the means to make one.

    `transposed(bind, cotangent, a, b, **params)` gives the cotangent of the operand that is None.
    """
    primitive = Primitive(name)

    def result_type(a: Any, b: Any, **params: Any) -> Any:
        return a.update(shape=jax.eval_shape(functools.partial(contract, **params), a, b).shape, weak_type=False)

    def transpose(cotangent: Any, *operands: Any, **params: Any) -> list[Any]:
        known = [None if ad.is_undefined_primal(operand) else operand for operand in operands]
        result = transposed(primitive.bind, ad.instantiate_zeros(cotangent), *known, **params)
        return [result if operand is None else None for operand in known]

    def batch(operands: tuple[Any, Any], in_axes: tuple[int | None, ...], **params: Any) -> tuple[Any, int]:
        return jax.vmap(functools.partial(contract, **params), tuple(in_axes))(*operands), 0

    try:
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
    except AttributeError:
        return contract
    return primitive.bind


def wide_primitive(name: str, run: Callable[..., Any], shape_of: Callable[[int], tuple[int, ...]]) -> Any:
    """`run(array, steps=...)` with 64-bit types inside it alone, or None if JAX has withdrawn the means for that."""
    primitive = Primitive(name)

    def lowering(context: Any, array: Any, *, steps: int) -> Any:
        with jax.enable_x64(True), jax.disable_jit(False):
            return mlir.lower_fun(run, multiple_results=False)(context, array, steps=steps)

    def batch(operands: Any, axes: Any, *, steps: int) -> tuple[Any, int]:
        return jax.lax.map(
            functools.partial(primitive.bind, steps=steps), jax.numpy.moveaxis(operands[0], axes[0], 0)
        ), 0

    @jax.jit(static_argnames="steps")
    def alone(array: Any, *, steps: int) -> Any:
        return primitive.bind(array, steps=steps)

    try:
        primitive.def_impl(jax.disable_jit(False)(alone))
        primitive.def_abstract_eval(lambda array, *, steps: array.update(shape=shape_of(steps)))
        mlir.register_lowering(primitive, lowering)
        batching.primitive_batchers[primitive] = batch
    except AttributeError:
        return None
    return primitive.bind


def broadcast_from_leader(array: Any) -> Any:
    """The array of process 0, on every host."""
    from jax.experimental.multihost_utils import broadcast_one_to_all

    return broadcast_one_to_all(array)


def to_jaxpr(function: Callable[..., Any], avals: Sequence[Any], name: str) -> tuple[Jaxpr, list[Any]]:
    """The jaxpr and constants of a function of arrays. `jax.make_jaxpr` takes longer to set up than a small trace."""
    debug_info = core.DebugInfo("a compiled call", name, None, None)
    jaxpr, _, constants = partial_eval.trace_to_jaxpr_dynamic(wrap_init(function, debug_info=debug_info), avals)
    return jaxpr, constants


def evaluate(jaxpr: Jaxpr, *inputs: Any, constants: Sequence[Any] = ()) -> list[Any]:
    """Runs a jaxpr."""
    return jax.core.eval_jaxpr(jaxpr, constants, *inputs)


def rewritten(jaxpr: Jaxpr, inputs: Sequence[Any], outputs: Sequence[Any], equations: Sequence[Any]) -> Jaxpr:
    """A jaxpr like the given one, in which constants are inputs like any other."""
    return Jaxpr([], inputs, outputs, equations, jaxpr.effects, jaxpr.debug_info.with_unknown_names())


def bodies(eqn: JaxprEqn) -> list[Jaxpr]:
    """The jaxprs inside one of the kinds of control flow in `BODIES`, and none for any other equation."""
    if eqn.primitive.name not in BODIES:
        return []
    found = eqn.params[BODIES[eqn.primitive.name]]
    found = found if isinstance(found, tuple) else (found,)
    return [] if any(getattr(body, "consts", ()) for body in found) else [getattr(b, "jaxpr", b) for b in found]


def with_operands(eqn: JaxprEqn, operands: list[Var], inputs: list[Var], parts: list[tuple[Any, ...]]) -> JaxprEqn:
    """Control flow with more operands, which each body gets as `inputs`. `parts` end in its outputs and equations."""
    name, params = eqn.primitive.name, dict(eqn.params)
    new = [rewritten(body, [*inputs, *body.invars], *part[-2:]) for body, part in zip(bodies(eqn), parts, strict=True)]
    if name == "cond":
        params["branches"] = tuple(ClosedJaxpr(body, ()) for body in new)
        return eqn.replace([eqn.invars[0], *operands, *eqn.invars[1:]], params=params)
    params["jaxpr"] = ClosedJaxpr(new[0], ()) if name == "scan" else new[0]
    if isinstance(params.get("prevent_cse"), tuple):
        params["prevent_cse"] = (False,) * len(inputs) + params["prevent_cse"]
    if "num_consts" in params:
        params["num_consts"] += len(inputs)
    if "ft_in" in params:  # which replaces it in JAX 0.12
        flattree = importlib.import_module("jax._src.flattree")

        constants, *others = params["ft_in"].unpack()
        params["ft_in"] = flattree.pack((flattree.nones(len(inputs) + len(constants)), *others))
    return eqn.replace([*operands, *eqn.invars], params=params)


def has_library_rule(eqn: JaxprEqn) -> bool:
    """Whether the custom rule of an equation is, as far as can be seen, that of one of `jax.nn`'s activations."""
    try:
        thunk = inspect.getclosurevars(eqn.params["jvp_jaxpr_fun"].f).nonlocals["fn"]
        return any(inspect.getclosurevars(thunk).nonlocals["jvp"].f is rule for rule in _library_rules())
    except AttributeError, KeyError, TypeError:
        return False


@functools.cache
def _library_rules() -> list[Any]:
    return [function.jvp for function in vars(jax.nn).values() if isinstance(function, jax.custom_jvp)]


def is_jit_disabled() -> bool:
    """Whether this is inside `jax.disable_jit`."""
    return jax.config.jax_disable_jit  # type: ignore[attr-defined]


def has_started() -> bool:
    """Whether JAX is known to have set up its devices."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def current_trace() -> Callable[[], Any]:
    """Returns a context manager's factory, inside which operations are added to the trace that is running now."""
    with core.take_current_trace() as trace:
        return functools.partial(core.set_current_trace, trace)
