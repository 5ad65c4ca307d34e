"""Setting up an optimiser, and changing a model by its gradient."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..._core import scope
from ..._core.compilation.compiled import compiled
from ..._core.compilation.effects import require_finite
from ..._core.inputs import checks
from ..._core.inputs.arrays import as_float
from ..._core.inputs.names import ascii_keys
from ..._core.mutation.graph import Graph, Path, assign, dotted
from ..._core.mutation.module import Module
from ..._core.user_code.trust import is_plain
from ...typing import Array
from ..outline import children, outline
from . import packing
from .rules import AbstractRule, Adam, WeightDecay, hyperparameter
from .state import OptimiserState
from .store import Parameter


class Box(Module):
    """Makes one model of a tuple or dict of models, so that what they share stays shared."""

    content: Any


def is_rule(value: Any) -> bool:
    """Whether `value` is a Flux rule or an optax transformation."""
    return isinstance(value, AbstractRule | optax.GradientTransformation | optax.MultiSteps)


def setup(rule: Any, model: Any) -> OptimiserState:
    """The optimiser state for training `model` with a Flux rule or an optax transformation."""
    if not is_rule(rule):
        raise TypeError(
            f"rule must be a rule such as Flux.Adam(1e-3), or an optax transformation, got {checks.describe(rule)}"
        )
    if not isinstance(rule, AbstractRule | optax.GradientTransformation):
        rule = optax.GradientTransformationExtraArgs(rule.init, rule.update)
    scope.require_eager("setup")
    return OptimiserState.of(rule, model)


def update_(opt: OptimiserState, model: Any, grad: Any, *, loss: Any = None) -> tuple[OptimiserState, Any]:
    """Takes one step, in place. `grad` is shaped like the model, as `Flux.gradient(f, model)[0]` is.

    The gradients at all the occurrences of a shared layer are added. An optax rule that reads the value of the
    loss, such as `reduce_on_plateau`, needs it as `loss`.

    Raises:
        FloatingPointError: If the gradient or the result is not finite. Nothing has changed then.
    """
    check_state(opt)
    scope.require_eager("update_")
    if not isinstance(model, eqx.Module | tuple | list | dict):
        raise TypeError(f"model must be a model, as an array cannot change in place, got {checks.describe(model)}")
    boxed = not isinstance(model, eqx.Module)
    _update(opt, Box(model) if boxed else model, (grad, loss), boxed)
    return opt, model


@compiled
def _update(opt: OptimiserState, model: Any, given: tuple[Any, Any], boxed: bool) -> None:
    model, (grad, loss) = model.content if boxed else model, given
    arrays, tree = Graph.of(model).arrays(), outline(grad, lambda leaf: leaf)
    gradients: list[Any] = [None] * len(arrays)
    for path, (_, position) in opt.match(model).items():
        if (gradient := _follow(tree, path)) is not None:
            gradient = as_float(gradient, arrays[position].dtype, "grad")
            checks.same_shape(**{dotted(path): arrays[position], "its gradient": gradient})
            gradients[position] = gradient if gradients[position] is None else gradients[position] + gradient
    descend(opt, model, gradients, loss=loss)


def _follow(tree: Any, path: Path) -> Any:
    for step in path:
        if tree is None:
            break
        if step not in (entries := children(tree) or {}):
            raise ValueError(f"grad must be shaped like the model, got no {dotted(path)}: did you mean grad[0]?")
        tree = entries[step]
    return tree


def descend(
    opt: OptimiserState,
    model: Any,
    gradients: Sequence[Any],
    fields: Sequence[str] | None = None,
    loss: Any = None,
    loss_of: Callable[[Any], Array] | None = None,
) -> None:
    """Applies the rules inside a compiled call, which fails unless the loss and the gradient are finite.

    Args:
        opt: The optimiser state of `model`.
        model: The traced model.
        gradients: One for each array of the model's graph. None leaves an array alone.
        fields: Those of the model to update, if not all.
        loss: The value whose gradient this is.
        loss_of: Gives that value for another model, to a line search.
    """
    graph, store = Graph.of(model), opt._store
    arrays = graph.arrays()
    position = dict(pair for path, pair in opt.match(model).items() if fields is None or path[0] in fields)
    active = {i: gradients[p] for i, p in position.items() if i not in store.frozen and gradients[p] is not None}
    if loss is not None:
        require_finite([jnp.asarray(loss)], "loss")

    def value(marker: Parameter) -> Array:
        if marker.index not in position:
            raise ValueError("an optax transformation updates the whole model that it was set up for, got a part")
        return arrays[position[marker.index]]

    def moved(markers: Any, x: Any) -> dict[int, Array]:
        pairs = zip(jax.tree.leaves(markers), jax.tree.leaves(x), strict=True)
        return {position[marker.index]: array for marker, array in pairs if marker.index in active}

    def loss_at(markers: Any, x: Any) -> Array:
        assert loss_of is not None
        return loss_of(graph.build((dict(enumerate(arrays)) | moved(markers, x)).values()))

    groups = [group for group in store.groups if any(m.index in active for m in jax.tree.leaves(group.parameters))]
    buffers = [buffer.value for buffer in store.buffers]
    states: dict[packing.Place, Array] = {}
    updated: dict[int, Array] = {}
    checked, implied = [], []
    for rule, markers, places in groups:
        state, x = packing.with_keys(places, packing.unpack(places, buffers)), jax.tree.map(value, markers)
        dx = jax.tree.map(lambda marker, array: active.get(marker.index, jnp.zeros_like(array)), markers, x)
        if isinstance(rule, AbstractRule):
            state, step = _with_values(rule, store.hyperparameters.astype(x.dtype)).apply(state, x, dx)
            x = (x - step).astype(x.dtype)
        else:
            extra: dict[str, Any] = {}
            if loss is not None and isinstance(rule, optax.GradientTransformationExtraArgs):
                extra.update(value=loss, grad=dx)
                if loss_of is not None and not is_plain(rule.update):
                    extra.update(value_fn=functools.partial(loss_at, markers))
            change, state = rule.update(dx, state, x, **extra)
            x = optax.apply_updates(x, change)
        # Each check is a pass over memory. Adam's mean square is finite only if the gradient and its mean are.
        checked += [state[1]] if type(rule) is Adam else jax.tree.leaves(dx)
        implied += [state[0]] if type(rule) is Adam else []
        states.update(zip(jax.tree.leaves(places), jax.tree.leaves(state), strict=True))
        updated.update(moved(markers, x))
    packing.repack([group.state for group in store.groups], store.buffers, states)
    if all(type(group.rule) is Adam for group in groups):
        implied = [buffer.value for buffer in store.buffers]
    require_finite(checked, "gradient", implied=implied)
    assign([graph.slots[index] for index in updated], updated.values())


def _with_values(rule: AbstractRule, values: Array) -> AbstractRule:
    return jax.tree.map(lambda index: jax.lax.index_in_dim(values, index, keepdims=False), rule)


def adjust_(opt: OptimiserState, eta: float | None = None, **hyperparameters: Any) -> None:
    """Changes the learning rate, or any hyperparameter by name. The moments stay, and a float compiles nothing."""
    changes = ascii_keys(hyperparameters) | ({} if eta is None else {"eta": eta})
    check_state(opt)
    if not changes:
        raise TypeError("adjust_ expects a learning rate or a hyperparameter by name, got neither")
    store, mine = opt._store, opt.indices()
    if not isinstance(store.groups[0].rule, AbstractRule):
        raise TypeError("adjust_ expects a Flux rule, got an optax transformation: give that a schedule instead")
    values, groups = store.values(), tuple(group._replace(rule=jax.tree.map(int, group.rule)) for group in store.groups)
    links = [link for group in groups if group.parameters.index in mine for link in group.rule.links()]
    for name, value in changes.items():
        fields = [(link, "lambda_" if (name, type(link)) == ("gamma", WeightDecay) else name) for link in links]
        fields = [(link, field) for link, field in fields if field in vars(link) and field != "centred"]
        if links and not fields:
            raise TypeError(f"adjust_ expects a hyperparameter of {opt.summary()}, got {name!r}")
        for link, field in fields:
            if field in _settings(link):
                vars(link)[field] = vars(type(link)(**{field: value}))[field]
            else:
                values[np.array(vars(link)[field])] = hyperparameter(name, value, vars(link)[field])
    store.set_values(values)
    if any(name in _settings(link) for link in links for name in changes):
        store.groups = groups


def _settings(rule: AbstractRule) -> list[str]:
    """The fields of a rule that are compiled in."""
    return [field.name for field in dataclasses.fields(rule) if field.metadata.get("static")]


def freeze_(opt: OptimiserState) -> None:
    """Stops training a part of the model: `freeze_(opt.vae.encoder)`. Its moments wait for `thaw_`."""
    check_state(opt)
    opt.set_frozen(opt._store.frozen | opt.indices())


def thaw_(opt: OptimiserState) -> None:
    """Undoes `freeze_`."""
    check_state(opt)
    opt.set_frozen(opt._store.frozen - opt.indices())


def check_state(opt: Any) -> None:
    """Requires an optimiser state."""
    if type(opt) is not OptimiserState:
        raise TypeError(f"opt must be the state that Flux.setup(rule, model) returns, got {checks.describe(opt)}")
