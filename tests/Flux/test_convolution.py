"""The convolutions against their definition and its derivatives."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax import lax

from autoencodertoolkit._cpu.convolution import conv, conv_transpose

pytestmark = pytest.mark.slow


def identity(y):
    return y


class Case(NamedTuple):
    extent: tuple[int, ...] = (7, 6)
    taps: tuple[int, ...] = (3, 2)
    stride: tuple[int, ...] = (2, 1)
    pad: tuple[tuple[int, int], ...] = ((1, 0), (2, 1))
    dilation: tuple[int, ...] = (1, 2)
    groups: int = 1
    c_in: int = 2
    c_out: int = 3
    batch: int = 2

    def arrays(self):
        """An input, a weight, and an array shaped like their convolution."""
        normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
        x = normal((*self.extent, self.c_in * self.groups, self.batch))
        weight = normal((*self.taps, self.c_in, self.c_out * self.groups))
        return x, weight, normal(jax.eval_shape(self.reference, x, weight).shape)

    def conv(self, x, weight, finish=identity):
        return conv(x, weight, finish, stride=self.stride, pad=self.pad, dilation=self.dilation, groups=self.groups)

    def conv_transpose(self, y, weight):
        axes = zip(self.extent, self.taps, self.stride, self.pad, self.dilation, strict=True)
        outpad = tuple((n + sum(p) - (k - 1) * d - 1) % s for n, k, s, p, d in axes)
        window = {"stride": self.stride, "pad": self.pad, "dilation": self.dilation, "groups": self.groups}
        return conv_transpose(y, weight, identity, outpad=outpad, **window)

    def reference(self, x, weight):
        """The definition: each tap of the flipped kernel mixes the channels of the pixels that it sees."""
        x = lax.pad(x, np.float32(0), [*((*pad, 0) for pad in self.pad), (0, 0, 0), (0, 0, 0)])
        x = x.reshape(*x.shape[:-2], self.groups, self.c_in, -1)
        weight = jnp.flip(weight, range(len(self.taps))).reshape(*self.taps, self.c_in, self.groups, self.c_out)
        total = 0
        for tap in np.ndindex(self.taps):
            axes = zip(tap, x.shape, self.taps, self.stride, self.dilation, strict=False)
            seen = x[tuple(slice(t * d, n - (k - 1 - t) * d, s) for t, n, k, s, d in axes)]
            total += jnp.einsum("...gcn,cgf->...gfn", seen, weight[tap], precision="highest")
        return lax.collapse(total, -3, -1)


@st.composite
def cases(draw):
    rank = draw(st.integers(1, 3))

    def per_axis(strategy):
        return draw(st.tuples(*[strategy] * rank))

    taps, stride, dilation = (per_axis(st.integers(1, high)) for high in (3, 3, 2))
    pad = per_axis(st.tuples(st.integers(-1, 3), st.integers(-1, 3)))
    axes = zip(taps, dilation, pad, per_axis(st.integers(0, 4)), strict=True)
    extent = tuple(max((k - 1) * d + 1 - sum(p), 3) + slack for k, d, p, slack in axes)
    # Channels and batches of 8 or more take other paths than thinner ones.
    depths = (draw(st.sampled_from([1, 3, 8, 9])) for _ in range(3))
    return Case(extent, taps, stride, pad, dilation, draw(st.sampled_from([1, 2, 9])), *depths)


def assert_close(got, want):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5 * max(1, np.abs(b).max()), strict=True)


@partial(jax.jit, static_argnums=0)
def value_and_gradients(f, x, weight, cotangent):
    value, pullback = jax.vjp(f, x, weight)
    return value, *pullback(cotangent)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(cases())
@example(Case(c_in=8, c_out=9, batch=8))
@example(Case(stride=(1, 1), c_in=9, c_out=2))
@example(Case(stride=(1, 1), c_in=9, c_out=8, batch=8))
@example(Case(stride=(2, 3), dilation=(1, 1), pad=((-1, 3), (2, 0)), c_in=8, c_out=9))
@example(Case(c_in=1, c_out=2, groups=3))
@example(Case(groups=9))
@example(Case((3,), (3,), (2,), ((-1, 1),), (1,), c_in=8, c_out=8, batch=3))
@example(Case((4,), (3,), (1,), ((3, 0),), (1,), c_in=8, c_out=8, batch=8))
@example(Case(c_in=4, c_out=9))
@example(Case((9, 12), (5, 5), c_in=3, c_out=4))
@example(Case((5, 6, 4), (3, 2, 2), (2, 1, 2), ((1, 0), (2, 1), (-1, 2)), (1, 2, 1)))
def test_values_and_gradients_match_the_definition(case):
    x, weight, y = case.arrays()
    value, grad_x, grad_weight = value_and_gradients(case.reference, x, weight, y)
    assert_close(value_and_gradients(case.conv, x, weight, y), (value, grad_x, grad_weight))
    assert_close(value_and_gradients(case.conv_transpose, y, weight, x), (grad_x, value, grad_weight))


@pytest.mark.parametrize("case", [Case(), Case(c_in=8, groups=2), Case(c_in=8, pad=((-1, 3), (3, -2)))])
def test_conv_transpose_is_the_adjoint(case):
    x, weight, y = case.arrays()
    assert_close(np.vdot(case.conv(x, weight), y), np.vdot(x, case.conv_transpose(y, weight)))


def test_kernel_is_flipped_and_finish_sees_channels_last():
    case = Case((3,), (2,), (1,), ((0, 0),), (1,))
    x, weight = np.float32([1, 2, 4]).reshape(3, 1, 1), np.float32([[[1, 0]], [[0, 1]]])
    got = case.conv(x, weight, lambda y: y + jnp.array([10, 20]))
    assert got[..., 0].tolist() == [[12, 21], [14, 22]]


def in_a_loop(loss, x, weight):
    return lax.map(lambda w: jax.grad(loss, (0, 1))(x, w), jnp.stack([weight, -weight]))


@pytest.mark.parametrize(
    "transform",
    [
        lambda loss, x, w: jax.hessian(loss, 1)(x, w),
        lambda loss, x, w: jax.jvp(jax.grad(loss, (0, 1)), (x, w), (x, w)),
        lambda loss, x, w: jax.grad(lambda w: jnp.sum(jax.grad(loss)(x, w) ** 2))(w),
        lambda loss, x, w: jax.grad(lambda w: jax.vmap(loss, (-1, None))(x[..., None, :], w).sum())(w),
        in_a_loop,
    ],
    ids=["hessian", "forward over reverse", "reverse over reverse", "reverse over vmap", "loop"],
)
@pytest.mark.parametrize("case", [Case(), Case(c_in=1, c_out=1, groups=2)], ids=["dense", "depthwise"])
def test_composes_with_jax_transformations(transform, case):
    x, weight, _ = case.arrays()

    def run(f):
        return jax.jit(partial(transform, lambda x, w: jnp.sin(f(x, w)).sum()))(x, weight)

    assert_close(run(case.conv), run(case.reference))


def test_other_backends_agree(monkeypatch):
    case = Case(groups=2, batch=3)
    x, weight, y = case.arrays()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "conv_general_dilated" in str(jax.make_jaxpr(case.conv)(x, weight))
    value, grad_x, _ = value_and_gradients(case.reference, x, weight, y)
    assert_close((case.conv(x, weight), case.conv_transpose(y, weight)), (value, grad_x))
