"""Every case that Julia recorded, at its own tolerance."""

import contextlib
import math

import equinox as eqx
import jax
import pytest

from autoencodertoolkit import Flux, HVAEs, Random
from parity.replay import assert_close, cases, decode, decode_fields, leaf

pytestmark = pytest.mark.slow


def assert_leaves_close(tree, leaves, tol):
    for path, want in leaves.items():
        assert_close(leaf(tree, path), decode(want), tol, path)


@contextlib.contextmanager
def replay_all(draws):
    """A draw too few would leave a seeded run behind Julia's."""
    with Random.replay(draws):
        yield
        with pytest.raises(ValueError, match="no more draws"):
            Random.randn(1)


def with_julias_momentum_density(noise):
    """Julia scores ρₒ = γ/√βₒ under N(0, I), less (d/2) log βₒ, where the true density gives N(γ; 0, I)."""

    def loss(model, x, *, βo, **options):
        difference = (noise**2).sum(0).mean() * (1 - 1 / βo) / 2 - len(noise) / 2 * math.log(βo)
        return HVAEs.loss(model, x, βo=βo, **options) + difference

    return loss


@pytest.mark.parametrize("case", cases(), ids=lambda case: case["name"])
def test_case(case):
    call, args, kwargs = decode(case["call"]), decode(case["args"]), decode_fields(case["kwargs"])
    draws, tol = decode(case.get("draws", [])), case["tol"]
    if call is HVAEs.loss and args[0].exact_dynamics:
        call = with_julias_momentum_density(draws[1])

    if "shapes" in case:
        model = call(*args, **kwargs)
        assert {path: list(leaf(model, path).shape) for path in case["shapes"]} == case["shapes"]
        assert len(jax.tree.leaves(eqx.filter(model, eqx.is_array))) == len(case["shapes"])
    elif "optimiser" in case:
        opt = Flux.Train.setup(decode(case["optimiser"]), args[0])
        with replay_all(draws):
            losses = tuple(call(*args, opt, **kwargs, loss_return=True) for _ in case["losses"])
        assert_close(losses, tuple(decode(case["losses"])), tol, "losses")
        assert_leaves_close(args[0], case["after"], tol)
    else:
        with replay_all(draws):
            assert_close(call(*args, **kwargs), decode(case["returns"]), tol)

    if "gradient" in case:
        with replay_all(draws):
            value, (gradient,) = Flux.withgradient(lambda first: call(first, *args[1:], **kwargs), args[0])
        assert_close(value, decode(case["returns"]), tol)
        assert_leaves_close(gradient, case["gradient"], tol)
