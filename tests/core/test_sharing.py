"""Threads, processes and parts of an optimiser."""

import multiprocessing
import subprocess
import sys
import threading

import equinox as eqx
import jax
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux
from tests.support import SIZES, assert_same, batch, differs, make_ae, unchanged

pytestmark = pytest.mark.slow


def wide_ae():
    """Large enough that its steps reuse memory."""
    return AET.Encoder(6, 2, [128, 128], [Flux.tanh] * 2, Flux.identity) * AET.Decoder(*SIZES)


def test_a_model_is_evaluated_while_another_thread_trains_it():
    model, x, stop = wide_ae(), batch(), threading.Event()
    opt = Flux.setup(Flux.Adam(), model)
    AET.train_(model, x, opt)

    def train():
        while not stop.is_set():
            AET.train_(model, x, opt)

    (thread := threading.Thread(target=train)).start()
    try:
        for n in (1, 2, 3) * 30:
            assert np.isfinite(AEs.mse_loss(model, x[:, :n])) and np.isfinite(model(x).decoder).all()
            assert np.isfinite(jax.device_put(model.encoder.encoder[1].weight)).all()
    finally:
        stop.set()
        thread.join()


def test_memory_is_reused_unless_someone_holds_it():
    model, x = wide_ae(), batch()
    opt, fields, addresses, held = Flux.setup(Flux.Adam(), model), vars(model.encoder.encoder[1]), [], []
    for _ in range(8):
        AET.train_(model, x, opt)
        addresses.append(fields["weight"].unsafe_buffer_pointer())
    assert len(set(addresses[2:])) <= 6
    for _ in range(4):
        AET.train_(model, x, opt)
        held.append((fields["weight"], np.array(fields["weight"])))
    for array, values in held:
        assert_same(array, values)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_workers_have_streams_of_their_own_that_a_seed_fixes():
    script = """if True:
        import multiprocessing
        from autoencodertoolkit import Random

        def draws():
            Random.seed_(0)
            queue = (context := multiprocessing.get_context("fork")).SimpleQueue()
            for _ in range(2):
                (worker := context.Process(target=lambda: queue.put(Random.rand()))).start()
                worker.join()
            return [queue.get(), queue.get(), Random.rand()]

        first = draws()
        assert len(set(first)) == 3 and draws() == first
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_array_keeps_its_own_step_count():
    model, x = make_ae(), batch()
    opt = Flux.setup(Flux.Adam(), model)
    part = jax.tree.map(lambda leaf: leaf, opt.encoder)
    AET.train_(model, x, opt)
    Flux.update_(opt.encoder, model.encoder, Flux.gradient(lambda m: m(x).sum(), model.encoder)[0])
    AET.train_(model, x, opt)
    parts = opt.encoder.encoder, opt.decoder.decoder, part.encoder
    assert [part.layers[0].bias.state[2][0] for part in parts] == pytest.approx([0.9**4, 0.9**3, 0.9])


def test_the_state_of_a_part_loads_into_that_part_alone():
    model = make_ae()
    opt = Flux.setup(Flux.Adam(), model)
    part, whole = Flux.state(opt.encoder), Flux.state(opt)
    for saved in (part, whole):
        AET.train_(model, batch(), opt)
        decoder = Flux.state(opt.decoder)
        assert differs(Flux.state(opt.encoder), part)
        Flux.loadmodel_(opt.encoder, saved)
        assert_same((Flux.state(opt.encoder), Flux.state(opt.decoder)), (part, decoder))
    with unchanged(opt), pytest.raises(ValueError, match="same rule and model"):
        Flux.loadmodel_(opt, part)


GRADIENTS = {
    "Flux": lambda loss, model: Flux.gradient(loss, model)[0],
    "mapped": lambda loss, model: jax.tree.map(lambda array: 1 * array, Flux.gradient(loss, model)[0]),
    "JAX": lambda loss, model: eqx.filter_grad(loss)(model),
}


@pytest.mark.parametrize("source", GRADIENTS)
def test_update_takes_a_shared_layers_gradient_from_any_source(source):
    layer = Flux.Dense(np.eye(2))
    model = Flux.Parallel(Flux.vcat, layer, layer)
    Flux.update_(Flux.setup(Flux.Descent(1.0), model), model, GRADIENTS[source](lambda m: m(np.ones(2)).sum(), model))
    assert layer.bias.tolist() == [-2, -2]
