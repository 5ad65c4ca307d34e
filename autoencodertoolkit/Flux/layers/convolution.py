"""Convolutional layers, on arrays of shape `(*spatial, channels, batch)`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..._core.compilation.compiled import compiled
from ..._core.inputs import checks
from ..._core.inputs.names import julia_keywords
from ..._core.mutation.module import Module
from ..._core.mutation.ties import Tieable
from ..._cpu import convolution as _convolution
from ...typing import Array
from .activations import Activation, identity
from .dense import call_summary, finished, held, held_bias
from .initialisers import Initialiser, glorot_uniform, initial

Sizes = int | Sequence[int]


@dataclasses.dataclass(frozen=True)
class SamePad:
    """Padding that keeps the size of the input, but for the stride's effect."""


def per_axis(value: Sizes, n: int, argument: str, least: int = 1) -> tuple[int, ...]:
    """One integer for each of `n` axes."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * n
    if len(values) != n:
        raise ValueError(f"{argument} must be an integer or {n} integers, got {value}")
    return tuple(checks.integer(entry, argument, least) for entry in values)


def padding(pad: Sizes | SamePad, spans: Sequence[int]) -> tuple[int, ...]:
    """The padding before and after each axis, in one flat tuple. `SamePad` makes up for `spans`."""
    if isinstance(pad, SamePad):
        return tuple(side for span in spans for side in (span // 2, (span - 1) // 2))
    if isinstance(pad, Sequence) and len(pad) == len(spans):
        pad = [side for side in pad for _ in range(2)]
    return per_axis(pad, 2 * len(spans), "pad", least=-(2**31))


def pad_pairs(pad: tuple[int, ...], n: int) -> tuple[tuple[int, int], ...]:
    """A layer's `pad` as a (before, after) pair for each of `n` axes."""
    flat = padding(pad, (1,) * n)
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def check_image(layer: Module, x: Array, spans: Sequence[int], channels: Any = "channels") -> None:
    """Requires a batch of images that are at least as large as `spans`."""
    n = len(spans)
    if x.ndim != n + 2 or channels not in ("channels", x.shape[-2]):
        expected = ", ".join(["width", "height", "depth"][:n])
        raise ValueError(f"{layer.summary()} expects x of shape ({expected}, {channels}, batch), got {x.shape}")
    if any(size < span for size, span in zip(x.shape, spans, strict=False)):
        raise ValueError(f"{layer.summary()} expects images of size {tuple(spans)} or more, got x of shape {x.shape}")


def shown(values: tuple[int, ...], default: int) -> Any:
    """An option in a summary: left out at its default, and one number if all are equal."""
    return values if len(set(values)) > 1 else None if values[0] == default else values[0]


class _Convolution(Tieable):
    """What `Conv` and `ConvTranspose` share."""

    sigma: Activation = eqx.field(static=True)
    weight: Array
    bias: Any
    stride: tuple[int, ...] = eqx.field(static=True)
    pad: tuple[int, ...] = eqx.field(static=True)

    samplewise = True

    def _setup(
        self, first: Any, second: Any, sigma: Activation, init: Initialiser, bias: Any, stride: Sizes,
        pad: Sizes | SamePad, dilation: Sizes, groups: int,
    ) -> None:  # fmt: skip
        checks.function(sigma, "sigma")
        self.sigma, self.groups = sigma, checks.integer(groups, "groups")
        if np.ndim(first) < 2:
            checks.instance(first, tuple | list, "the kernel size", "a tuple, such as (3, 3)")
            checks.instance(second, tuple | list, "the channels", "a pair (in, out)")
            grouped, full = self._weight_axes(per_axis(second, 2, "the channels"))
            if grouped % groups:
                raise ValueError(f"groups must divide the channels {second}, got {groups}")
            first = initial(init, *per_axis(first, len(first), "the kernel size"), grouped // groups, full)
        elif second is not None:
            bias = second
        self.weight = held(first, "weight")
        if not 3 <= self.weight.ndim <= 5 or self.weight.shape[-1] % groups:
            expected = "1 to 3 kernel axes and 2 of channels, the last divisible by groups"
            raise ValueError(f"weight must have {expected}, got shape {self.weight.shape} and groups={groups}")
        self.bias = held_bias(bias, self.weight, self._channels()[1])
        n = self.weight.ndim - 2
        self.stride, self.dilation = per_axis(stride, n, "stride"), per_axis(dilation, n, "dilation")
        self.pad = padding(pad, self._same_spans())

    def _weight_axes(self, pair: tuple[int, ...]) -> tuple[int, ...]:
        """Maps (in, out) to the order of the weight's last two axes, and back."""
        return pair

    def _channels(self) -> tuple[int, ...]:
        return self._weight_axes((self.weight.shape[-2] * self.groups, self.weight.shape[-1]))

    def _spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.weight.shape, self.dilation, strict=False)]

    def _same_spans(self) -> list[int]:
        return self._spans()

    def _geometry(self) -> dict[str, Any]:
        pad = pad_pairs(self.pad, len(self.stride))
        return {"stride": self.stride, "pad": pad, "dilation": self.dilation, "groups": self.groups}

    def _apply(self, convolve: Callable[..., Any], x: Array, geometry: dict[str, Any]) -> Array:
        return finished(self, lambda finish: convolve(x, self.weight, finish, **geometry))

    def summary(self) -> str | None:
        if not np.ndim(self.weight):
            return None
        return call_summary(
            self, self.weight.shape[:-2], self._channels(), sigma=self.sigma, stride=shown(self.stride, 1),
            pad=shown(self.pad, 0), dilation=shown(self.dilation, 1), groups=shown((self.groups,), 1),
        )  # fmt: skip


class Conv(_Convolution):
    """A true convolution, with the kernel flipped as in Flux, so that Julia's weights load unchanged.

    `Conv((4, 4), (1, 32), relu, stride=2, pad=1)` takes the kernel size and the channels in and out.
    `Conv(weight, bias, relu)` starts from arrays; `weight` has shape `(*kernel, in / groups, out)`.
    """

    dilation: tuple[int, ...] = eqx.field(static=True)
    groups: int = eqx.field(static=True)

    @julia_keywords
    def __init__(
        self, kernel: Sequence[int] | Array, channels: tuple[int, int] | Array | bool | None = None,
        sigma: Activation = identity, *, init: Initialiser = glorot_uniform,
        stride: Sizes = 1, pad: Sizes | SamePad = 0, dilation: Sizes = 1, groups: int = 1, bias: Any = True,
    ) -> None:  # fmt: skip
        self._setup(kernel, channels, sigma, init, bias, stride, pad, dilation, groups)

    @compiled
    def __call__(self, x: Float[Array, "*spatial in batch"]) -> Float[Array, "*result out batch"]:
        geometry = self._geometry()
        least = [span - sum(pad) for span, pad in zip(self._spans(), geometry["pad"], strict=True)]
        check_image(self, x, least, self._channels()[0])
        return self._apply(_convolution.conv, x, geometry)


class ConvTranspose(_Convolution):
    """The transpose of `Conv`, with its arguments. `weight` has shape `(*kernel, out / groups, in)`.

    `outpad` adds to the size of the result, which a stride leaves ambiguous.
    """

    outpad: tuple[int, ...] = eqx.field(static=True)
    dilation: tuple[int, ...] = eqx.field(static=True)
    groups: int = eqx.field(static=True)

    @julia_keywords
    def __init__(
        self, kernel: Sequence[int] | Array, channels: tuple[int, int] | Array | bool | None = None,
        sigma: Activation = identity, *, init: Initialiser = glorot_uniform,
        stride: Sizes = 1, pad: Sizes | SamePad = 0, outpad: Sizes = 0, dilation: Sizes = 1, groups: int = 1,
        bias: Any = True,
    ) -> None:  # fmt: skip
        self._setup(kernel, channels, sigma, init, bias, stride, pad, dilation, groups)
        self.outpad = per_axis(outpad, len(self.stride), "outpad", least=0)

    @compiled
    def __call__(self, x: Float[Array, "*spatial in batch"]) -> Float[Array, "*result out batch"]:
        check_image(self, x, (1,) * len(self.stride), self._channels()[0])
        geometry: dict[str, Any] = self._geometry() | {"outpad": self.outpad}
        return self._apply(_convolution.conv_transpose, x, geometry)

    def _weight_axes(self, pair: tuple[int, ...]) -> tuple[int, ...]:
        return pair[::-1]

    def _same_spans(self) -> list[int]:
        return [
            (size - step) * gap + 1
            for size, step, gap in zip(self.weight.shape, self.stride, self.dilation, strict=False)
        ]
