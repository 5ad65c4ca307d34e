"""What encoders, decoders and the other small networks share: dense stacks."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.inputs import checks
from .._core.mutation.module import Module, field_names
from ..Flux.layers.activations import Activation
from ..Flux.layers.containers import Chain, Layer
from ..Flux.layers.dense import Dense
from ..Flux.layers.initialisers import Initialiser


class Network(Module):
    """A module whose fields are layers. It is made from those layers, or from sizes."""

    samplewise = True

    def hold(self, *layers: Layer) -> None:
        """Fills the fields, in their order."""
        for name, layer in zip(field_names(type(self)), layers, strict=True):
            checks.function(layer, name)
            setattr(self, name, layer)


def stack(n_in: int, neurons: Sequence[int], activations: Sequence[Activation], init: Initialiser, name: str) -> Chain:
    """Dense layers with the given widths. `name` is how the two lists' arguments start."""
    return Chain(*(Dense(pair, sigma, init=init) for pair, sigma in _plan(n_in, neurons, activations, name)))


def ends_first(
    n_in: int, neurons: Sequence[int], activations: Sequence[Activation], n_out: int, activation: Activation,
    init: Initialiser, name: str,
) -> Chain:  # fmt: skip
    """A `stack` with a head, whose weights are drawn as Julia's one-chain decoders draw them: the head second."""
    first, *middle = _plan(n_in, neurons, activations, name)
    plan = first, ((neurons[-1], n_out), activation), *middle
    start, end, *others = (Dense(pair, sigma, init=init) for pair, sigma in plan)
    return Chain(start, *others, end)


def _plan(n_in: int, neurons: Sequence[int], activations: Sequence[Activation], name: str) -> list[Any]:
    """The two sizes and the activation of each layer."""
    for values, argument in ((neurons, f"{name}_neurons"), (activations, f"{name}_activation")):
        checks.instance(values, Sequence | np.ndarray, argument, "a list")
    if len(neurons) != len(activations) or not len(neurons):
        raise ValueError(
            f"{name}_neurons and {name}_activation must have one entry for each layer, and at least one, "
            f"got {len(neurons)} and {len(activations)}"
        )
    sizes = [n_in, *(checks.integer(size, f"each of {name}_neurons") for size in neurons)]
    for activation in activations:
        checks.function(activation, f"each of {name}_activation")
    return list(zip(itertools.pairwise(sizes), activations, strict=True))


def head(trunk: Chain, n_out: int, activation: Activation, init: Initialiser) -> Dense:
    """A dense layer that follows a `stack`."""
    return Dense(len(trunk[-1].weight), n_out, activation, init=init)


def with_head(trunk: Chain, n_out: int, activation: Activation, init: Initialiser) -> Chain:
    """A `stack` with one more layer."""
    return Chain(*trunk, head(trunk, n_out, activation, init))


def with_two_heads(
    trunk: Chain, n_out: int, activation: Activation | Sequence[Activation], init: Initialiser, argument: str
) -> tuple[Chain, Dense, Dense]:
    """A `stack`, and heads for a mean and a spread, with one activation for both or one each."""
    pair: Sequence[Any] = activation if isinstance(activation, list | tuple) else (activation, activation)
    if len(pair) != 2:
        raise ValueError(f"{argument} must be one function or a list of two, got {len(pair)}")
    for function in pair:
        checks.function(function, argument)
    return trunk, head(trunk, n_out, pair[0], init), head(trunk, n_out, pair[1], init)


def check_sizes(n_input: int, n_latent: int) -> None:
    """Requires the two sizes that every network starts with."""
    checks.integer(n_input, "n_input")
    checks.integer(n_latent, "n_latent")
