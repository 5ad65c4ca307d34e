"""Objectives, named terms and the training flag, as a user's own model has them."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import Flux
from tests.support import FAMILIES, batch, make_vae, unchanged


class Pair(AET.AbstractModel):
    """`a` goes to the mean of the data, and `b` follows `a`."""

    a: jnp.ndarray
    b: jnp.ndarray
    calls: jnp.ndarray
    steps: jnp.ndarray

    objectives = AET.Objective("loss"), AET.Objective("lag", trains=("b",))

    def loss(self, x):
        if AET.is_training():
            self.calls += 1
        return (self.a - x.mean()) ** 2 / 2 + self.b, {"a": self.a}

    def lag(self, x):
        AET.report(b=self.b)
        return (self.b - self.a) ** 2 / 2

    def after_step(self):
        self.steps += 1


def make_pair():
    return Pair(jnp.zeros(()), jnp.zeros(()), jnp.zeros((), int), jnp.zeros((), int))


@pytest.mark.parametrize("rule", [Flux.Descent(0.5), optax.sgd(0.5)], ids=["Flux", "optax"])
def test_each_objective_trains_its_part_in_turn(rule):
    pair = make_pair()
    assert AET.train_(pair, np.full((1, 2), 4.0), Flux.setup(rule, pair), loss_return=True) == (8, 2)
    assert (pair.a, pair.b, pair.steps) == (2, 1, 1)


def test_fit_records_every_loss_and_term_and_validation_is_no_training():
    pair, x = make_pair(), np.full((1, 2), 4.0)
    history = AET.fit(pair, x, Flux.Descent(0.5), epochs=2, validation=x, progress=False)
    expected = {"loss": [8, 3], "a": [0, 2], "lag": [2, 2], "b": [0, 1]}
    expected |= {"val_loss": [3, 2.5], "val_a": [2, 3], "val_lag": [0.5, 0.5], "val_b": [1, 2]}
    assert history.metrics == expected == history.to_frame().to_dict("list")
    assert (pair.calls, pair.steps, history.train_loss) == (2, 2, [8, 3])
    assert len(AET.plots.losses(history).lines) == 8


@pytest.mark.slow
@pytest.mark.parametrize("loss", [None, lambda vae, x, beta: AET.VAEs.loss(vae, x, beta=beta)], ids=["own", "wrapped"])
def test_a_vaes_terms_add_up_to_its_loss(loss):
    options = {"loss_function": loss, "loss_kwargs": {"beta": 3.0}, "progress": False}
    found = AET.fit(make_vae(), batch(10), Flux.Adam(), epochs=2, batchsize=4, **options).to_frame()
    np.testing.assert_allclose(found.loss, 3 * found.kl - found.loglikelihood, rtol=1e-5)


@pytest.mark.slow
def test_infomax_reports_both_losses():
    history = AET.fit(FAMILIES["InfoMaxVAEs"](), batch(), Flux.Adam(), epochs=1, progress=False)
    assert list(history.metrics) == ["loss", "loglikelihood", "kl", "information", "miloss"]


@pytest.mark.parametrize(("monitor", "epochs", "a"), [("a", 3, 2), ("-a", 6, 3.9375)])
def test_patience_watches_the_monitored_metric(monitor, epochs, a):
    pair = make_pair()
    options = {"epochs": 6, "patience": 2, "monitor": monitor, "progress": False}
    assert len(AET.fit(pair, np.full((1, 2), 4.0), Flux.Descent(0.5), **options).train_loss) == epochs
    assert pair.a == a


def test_a_higher_loglikelihood_is_better_and_an_unknown_metric_is_refused_at_once():
    assert AET.History([1, 2], metrics={"loglikelihood": [-9, -3]}, monitor="loglikelihood").best_epoch == 2
    vae = make_vae()
    with unchanged(vae), pytest.raises(ValueError, match=r"monitor must be one of .*'kl'.*got 'val_kl'"):
        AET.fit(vae, batch(), Flux.Adam(), epochs=1, monitor="val_kl")


def test_a_step_method_is_refused_and_not_ignored():
    with pytest.raises(TypeError, match="after_step"):
        type("Stepping", (AET.AbstractModel,), {"step": lambda *_: ()})


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reconstruction_decodes_the_mean_code(family):
    model, x = FAMILIES[family](), batch()
    inner = getattr(model, "vae", model)
    expected = inner.decoder(inner.encoder(x)) if family == "AEs" else inner.decoder(inner.encoder(x).mu).mu
    np.testing.assert_allclose(AET.evaluation.reconstruct(model, x), expected, atol=1e-6)
