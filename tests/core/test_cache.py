"""A value that changes compiles nothing, and what is compiled is bounded."""

import gc
from pathlib import Path

import jax
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, InfoMaxVAEs, VAEs
from autoencodertoolkit._core.compilation import compiled, executables
from tests.support import FAMILIES, assert_same, batch, compilations, make_ae, make_vae

pytestmark = pytest.mark.slow


def warm_up(model, x, step):
    return 0 * model.loss(x) + min(1.0, step / 1000)


class Stepped(AET.AbstractModel):
    ae: AET.AEs.AE
    step_count: int = 0

    def loss(self, x, step=0):
        return warm_up(self.ae, x, step + self.step_count)


def train(model, *batch_items, **options):
    return AET.train_(model, batch(), *batch_items, Flux.setup(Flux.Adam(), model), loss_return=True, **options)


def penalty(outputs, step):
    return step / 1000


def keyed(model, x, step):
    return warm_up(model, x, step) + 0 * jax.random.normal(jax.random.key(2**30 + step))


def called_back(model, x, step):
    value = jax.pure_callback(lambda: np.float32(step / 1000), jax.ShapeDtypeStruct((), np.float32))
    return 0 * model.loss(x) + value


def penalised(step):
    return {"reg_function": penalty, "reg_kwargs": {"step": step}}


PLAIN = {
    "keyword": lambda n: train(make_ae(), loss_function=warm_up, loss_kwargs={"step": n}),
    "NumPy keyword": lambda n: train(make_ae(), loss_function=warm_up, loss_kwargs={"step": np.int64(n)}),
    "batch": lambda n: train(make_ae(), n, loss_function=warm_up),
    "method": lambda n: train(Stepped(make_ae()), loss_kwargs={"step": n}),
    "field": lambda n: train(Stepped(make_ae(), n)),
    "seed": lambda n: train(make_ae(), loss_function=keyed, loss_kwargs={"step": n}),
    "callback": lambda n: train(make_ae(), loss_function=called_back, loss_kwargs={"step": n}),
    "withgradient": lambda n: Flux.withgradient(warm_up, make_ae(), batch(), n).val,
    "reg_kwargs": lambda n: (ae := make_ae()).loss(x := batch(), **penalised(n)) - ae.loss(x),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_new_integer_for_plain_code_compiles_nothing(name):
    PLAIN[name](1)
    with compilations() as seen:
        assert [PLAIN[name](step) for step in (2, 3)] == pytest.approx([0.002, 0.003], abs=1e-6)
    assert not seen


def test_a_value_that_was_compiled_in_becomes_an_input_once_it_changes():
    pure, x, vae, infomax = AET.pure(warm_up), batch(), make_vae(), FAMILIES["InfoMaxVAEs"]()
    options = {"key": jax.random.key(0)}

    def run(n):
        assert train(make_ae(), loss_function=pure, loss_kwargs={"step": n}) == pytest.approx(n / 1000)
        fitted = AET.fit(make_ae(), x, Flux.Adam(), epochs=1, batchsize=4, loss_function=pure, loss_kwargs={"step": n})
        assert fitted.train_loss == pytest.approx([n / 1000])
        assert_same(VAEs.loss(vae, x, beta=n, **options), VAEs.loss(vae, x, beta=float(n), **options), tol=1e-6)
        with AET.Random.seeded(n):
            assert_same(InfoMaxVAEs.shuffle_latent(x, seed=n), x[:, AET.Random.shuffle(np.arange(8))], tol=1e-6)
        InfoMaxVAEs.infomaxloss(infomax.vae, infomax.mi, x, seed=n)

    run(2), run(3)
    with compilations() as seen:
        run(4), run(5)
    assert not seen


def test_traces_are_bounded(monkeypatch):
    monkeypatch.setattr(compiled, "_cache", {})
    monkeypatch.setattr(compiled, "BUDGET", 200)
    for n in range(1, 7):
        assert AET.spherical_logprior(np.zeros((n, 1))).shape == (1,)
    assert len(compiled._cache) == 3


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="counts Linux's memory maps")
def test_old_code_is_freed_and_comes_back(monkeypatch):
    def maps_after(sizes):
        for n in sizes:
            assert layer(np.ones((3, n))).shape == (3, n)
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    monkeypatch.setattr(executables, "BUDGET", 100)
    layer = Flux.Chain(Flux.Dense(3, 3), Flux.softmax)
    before = maps_after(range(2, 6))
    assert maps_after([*range(6, 18), 2]) < before + 12
