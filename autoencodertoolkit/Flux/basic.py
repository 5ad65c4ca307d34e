"""Dense layers, and the containers that combine layers."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import checks
from .._core.arrays import Data, as_float, parameter
from .._core.compiled import compiled
from .._core.module import Module
from .._core.names import julia_keywords, record_from
from .._core.printing import name_of
from .activations import Activation, identity, is_elementwise
from .initialisers import Initialiser, create_bias, glorot_uniform, initial, ones32

Layer = Callable[..., Any]


def call_summary(layer: Module, *sizes: Any, sigma: Activation = identity, **options: Any) -> str:
    """A layer as the call that would make it. Options that are None are left out."""
    shown = [*map(str, sizes), *([] if sigma is identity else [name_of(sigma)])]
    shown += [f"{name}={value}" for name, value in options.items() if value is not None]
    return f"{type(layer).__name__}({', '.join(shown)})"


def finished(layer: Any, compute: Callable[[Callable[..., Array]], Array]) -> Array:
    """Runs `compute(finish)`, where `finish` adds the bias and activation to a result with features last.

    With `columns=True` they come first. An activation that may not be elementwise gets Julia's layout.
    """
    early = is_elementwise(layer.sigma)

    def finish(y: Array, columns: bool = False) -> Array:
        if jnp.ndim(layer.bias):
            y += layer.bias[:, None] if columns else layer.bias
        return layer.sigma(y) if early else y

    y = compute(finish)
    return y if early else layer.sigma(y)


class Dense(Module):
    """y = σ(Wx + b), along the first axis of x.

    `Dense(784, 256, relu)` and `Dense((784, 256), relu)` stand for Julia's `Dense(784 => 256, relu)`.
    `Dense(weight, bias, relu)` starts from copies of the given arrays. `bias=False` leaves the bias out.
    """

    weight: Float[Array, "out in"]
    bias: Any
    sigma: Activation = eqx.field(static=True)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        args = (*args[0], *args[1:]) if args and isinstance(args[0], tuple) else args
        (self._from_weight if args and np.ndim(args[0]) else self._from_sizes)(*args, **kwargs)

    @julia_keywords
    def _from_sizes(
        self,
        n_in: int,
        n_out: int,
        sigma: Activation = identity,
        *,
        init: Initialiser = glorot_uniform,
        bias: Any = True,
    ) -> None:
        sizes = checks.integer(n_out, "n_out", least=0), checks.integer(n_in, "n_in")
        self._from_weight(initial(init, *sizes), bias, sigma)

    @julia_keywords
    def _from_weight(self, weight: Data, bias: Any = True, sigma: Activation = identity) -> None:
        checks.function(sigma, "sigma")
        self.weight = parameter(weight, "weight")
        if self.weight.ndim != 2:
            raise ValueError(f"weight must be a matrix of shape (out, in), got {self.weight.shape}")
        self.bias = create_bias(bias, self.weight, len(self.weight))
        self.sigma = sigma

    @compiled
    def __call__(self, x: Float[Array, "in *batch"]) -> Float[Array, "out *batch"]:
        n_in = self.weight.shape[1]
        if x.shape[:1] != (n_in,):
            hint = checks.transpose_hint(x.shape, n_in)
            raise ValueError(f"{self.summary()} expects x of shape ({n_in}, ...), got {x.shape}.{hint}")
        return finished(self, functools.partial(_product, self.weight, x))

    def summary(self) -> str:
        n_out, n_in = np.shape(self.weight) or ("?", "?")
        return call_summary(self, n_in, n_out, sigma=self.sigma, bias=False if self.bias is False else None)


def _product(weight: Float[Array, "out in"], x: Float[Array, "in *batch"], finish: Callable[..., Array]) -> Array:
    """`finish(weight @ x)`, in the layout that XLA's CPU backend runs fastest."""
    if x.shape[1:] in ((), (1,)):
        return finish(weight @ x.ravel()).reshape(len(weight), *x.shape[1:])
    if x.ndim == 2 and x.shape[1] >= 64 and max(weight.shape) >= 384:
        return finish(weight @ x, columns=True)
    # Samples are rows inside the layer. Between layers the transposes cancel.
    return jnp.moveaxis(finish(jnp.moveaxis(x, 0, -1) @ weight.T), -1, 0)


class Scale(Module):
    """y = σ(scale ⊙ x + b), over the leading axes of x: `Scale(3, relu)` or `Scale(scale, bias, relu)`."""

    scale: Array
    bias: Any
    sigma: Activation = eqx.field(static=True)

    @julia_keywords
    def __init__(self, *args: Any, sigma: Activation = identity, bias: Any = True, init: Initialiser = ones32) -> None:
        rest: list[Any]
        *rest, self.sigma = args if callable(args[-1]) else (*args, sigma)
        if np.ndim(rest[0]):
            scale, bias = rest if len(rest) > 1 else (rest[0], bias)
        else:
            scale = initial(init, *(checks.integer(size, "each size") for size in rest))
        self.scale = parameter(scale, "scale")
        self.bias = create_bias(bias, self.scale, *self.scale.shape)

    @compiled
    def __call__(self, x: Array) -> Array:
        leading = x.shape[: self.scale.ndim]
        if len(leading) < self.scale.ndim or any(
            n not in (1, m) for n, m in zip(self.scale.shape, leading, strict=True)
        ):
            raise ValueError(f"{self.summary()} expects x whose shape starts with {self.scale.shape}, got {x.shape}")
        return self.sigma((x.T * self.scale.T + jnp.transpose(self.bias)).T)

    def summary(self) -> str:
        return call_summary(self, *np.shape(self.scale), sigma=self.sigma)


class _Layers(Module):
    """A sequence of layers, which may have names."""

    layers: eqx.AbstractVar[tuple[Layer, ...]]

    def __getitem__(self, index: Any) -> Any:
        """A layer by its 0-based position or its name, or a slice that shares the layers."""
        if not isinstance(index, slice):
            return self.layers[index]
        names = getattr(self.layers, "_keys", None)
        chosen = self.layers[index]
        return self._with(record_from(dict(zip(names[index], chosen, strict=True))) if names else chosen)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def _with(self, layers: tuple[Layer, ...]) -> Any:
        raise NotImplementedError


def _collect(layers: tuple[Any, ...], named: dict[str, Layer]) -> tuple[Layer, ...]:
    if layers and named:
        raise TypeError("layers must be all named or all unnamed, got both kinds")
    given: Any = named or (layers[0] if len(layers) == 1 and isinstance(layers[0], tuple | list | dict) else layers)
    collected = record_from(given) if isinstance(given, dict) or hasattr(given, "_fields") else tuple(given)
    for position, layer in enumerate(collected):
        checks.function(layer, f"layer {position}")
    return collected


class Chain(_Layers):
    """Applies layers in turn: `Chain(a, b)`, or with names, `Chain(first=a, last=b)`.

    Any function or `equinox.Module` is a layer. It receives the whole batch, with samples on the last axis.
    """

    layers: tuple[Layer, ...]

    def __init__(self, /, *layers: Any, **named: Layer) -> None:
        self.layers = _collect(layers, named)

    @compiled
    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def _with(self, layers: tuple[Layer, ...]) -> "Chain":
        return Chain(layers)


class Parallel(_Layers):
    """connection(f(x), g(x), ...), or with one input for each layer, connection(f(x), g(y), ...)."""

    connection: Layer = eqx.field(static=True)
    layers: tuple[Layer, ...]

    def __init__(self, connection: Layer, /, *layers: Any, **named: Layer) -> None:
        checks.function(connection, "connection")
        self.connection = connection
        self.layers = _collect(layers, named)

    @compiled
    def __call__(self, *xs: Any) -> Any:
        xs = xs[0] if len(xs) == 1 and isinstance(xs[0], tuple) else xs
        if len(xs) not in (1, len(self)):
            raise ValueError(f"Parallel with {len(self)} layers expects 1 or {len(self)} inputs, got {len(xs)}")
        inputs = xs * len(self) if len(xs) == 1 else xs
        return _connect(self.connection, [layer(x) for layer, x in zip(self.layers, inputs, strict=True)])

    def _with(self, layers: tuple[Layer, ...]) -> "Parallel":
        return Parallel(self.connection, layers)


class SkipConnection(Module):
    """connection(layers(x), x), as in a residual block with `operator.add`."""

    layers: Layer
    connection: Layer = eqx.field(static=True)

    def __check_init__(self) -> None:
        checks.function(self.layers, "layers")
        checks.function(self.connection, "connection")

    @compiled
    def __call__(self, x: Any) -> Any:
        return self.connection(self.layers(x), x)


def _connect(connection: Layer, outputs: list[Any]) -> Any:
    """Julia's `+` and `*` take any number of arguments, and Python's take two."""
    return functools.reduce(connection, outputs) if connection in (operator.add, operator.mul) else connection(*outputs)


def flatten(x: Data) -> Float[Array, "features batch"]:
    """Merges all axes but the last, in column-major order."""
    x = x if isinstance(x, np.ndarray | Array) else as_float(x)
    return x.reshape((math.prod(x.shape[:-1]), x.shape[-1]), order="F")


def vcat(*arrays: Array) -> Array:
    """Joins arrays along their first axis."""
    return jnp.concatenate([jnp.atleast_1d(jnp.asarray(array)) for array in arrays])


def hcat(*arrays: Array) -> Array:
    """Joins arrays along their second axis. A vector is a column."""
    return jnp.column_stack([jnp.asarray(array) for array in arrays])
