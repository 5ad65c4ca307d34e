"""Agreement with MLUtils, NNlib and Optimisers at their edges, and with what optax and JAX expect of a model."""

import copy
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux, VAEs
from tests.support import assert_same, batch, differs, make_ae, make_vae, unchanged


@pytest.mark.parametrize(
    ("n", "at", "sizes"),
    [
        (100, 1, [1, 99]),
        (100, (60, 25), [60, 25, 15]),
        (100, 1.0, [100, 0]),
        (5, 0.5, [2, 3]),
        (10, (0.25, 0.25), [2, 2, 6]),
        (7, (0.5, 0.2), [4, 1, 2]),
        (10, (0.35, 0.47), [4, 5, 1]),
        (3, (), [3]),
    ],
)
def test_splitobs_counts_and_rounds_as_mlutils_does(n, at, sizes):
    assert [len(part) for part in Flux.splitobs(n, at=at)] == sizes


def test_a_list_of_arrays_is_a_list_of_samples():
    samples = [np.full(3, n) for n in range(10)]
    assert Flux.numobs(samples) == Flux.numobs((samples, list(range(10)))) == 10
    assert [part[0].tolist() for part in Flux.DataLoader(samples, batchsize=6)] == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9]]
    with pytest.raises(ValueError, match="one shape"):
        Flux.numobs([np.ones(2), np.ones(3)])


KINKS = {
    Flux.relu: {0: 0}, Flux.relu6: {0: 0, 6: 0}, Flux.hardtanh: {-1: 0, 1: 0}, Flux.softshrink: {-0.5: 0, 0.5: 0},
    Flux.trelu: {1: 0}, Flux.leakyrelu: {0: 0.01}, Flux.hardswish: {-3: -0.5, 3: 1.5}, Flux.selu: {0: 1.7580993},
    Flux.celu: {0: 1}, Flux.softsign: {0: 1}, Flux.softplus: {0: 0.5}, (lambda x: Flux.elu(x, 2.0)): {0: 1},
}  # fmt: skip


@pytest.mark.parametrize("function", KINKS, ids=lambda function: function.__name__)
def test_slopes_at_kinks_are_nnlibs(function):
    points, slopes = np.float32(list(KINKS[function].items())).T
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(function)))(points), slopes, rtol=1e-6)


@pytest.mark.parametrize("layer", [Flux.GlobalMaxPool(), Flux.MaxPool((5, 2)), Flux.AdaptiveMaxPool((1, 1))], ids=repr)
def test_a_tie_goes_to_the_first_in_column_major_order(layer):
    x = np.zeros((5, 2, 1, 1), np.float32)
    x[3, 0] = x[4, 0] = x[0, 1] = 1
    assert np.argwhere(Flux.gradient(lambda x: layer(x).sum(), x)[0]).tolist() == [[3, 0, 0, 0]]


@pytest.mark.parametrize("loss", [Flux.binarycrossentropy, Flux.crossentropy, Flux.kldivergence])
def test_zero_times_log_zero_is_zero(loss):
    y = np.float32([0, 1])
    value, (gradient,) = Flux.withgradient(lambda p: loss(p, y, eps=0.0), y)
    assert value == 0 and np.isfinite(gradient).all()


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, AET.pure], ids=["plain", "pure"])
@pytest.mark.parametrize("rule", [Flux.AdamW(0.1, lambda_=0.1), optax.adamw(0.1)], ids=["Flux", "optax"])
def test_a_parameter_that_the_loss_does_not_use_is_left_alone(rule, wrap):
    model, x, loss = make_vae(), batch(), wrap(lambda model, x: model.encoder(x).mu.sum())
    opt, (grad, _) = Flux.setup(rule, model), Flux.gradient(loss, model, x)
    assert grad.decoder.decoder[0].weight is None and grad.encoder.logsigma.bias is None
    before = copy.deepcopy(model.encoder.mu)
    with unchanged(model.decoder, model.encoder.logsigma):
        AET.train_(model, x, opt, loss_function=loss)
        Flux.update_(opt, model, grad)
    assert differs(model.encoder.mu, before)


def test_adjust_takes_every_field():
    layer, gradient = Flux.Dense(np.zeros((1, 2)), False), {"weight": np.float32([[3, 4]])}
    opt = Flux.setup(Flux.OptimiserChain(Flux.AccumGrad(5), Flux.ClipNorm(1.0), Flux.WeightDecay(9.0)), layer)
    Flux.adjust_(opt, n=1, p=1, gamma=0.0)
    for _ in range(2):
        Flux.update_(opt, layer, gradient)
    assert_same(layer.weight, np.float32([[-6 / 7, -8 / 7]]), tol=1e-6)
    assert Flux.RMSProp(centered=True).centred


READERS = {
    "plateau": lambda: optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau()),
    "polyak": optax.polyak_sgd,
    "line search": lambda: optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(5)),
    "lbfgs": optax.lbfgs,
    "noise": lambda: optax.noisy_sgd(0.1, 1e-6, key=jax.random.key(0)),
    "several steps": lambda: optax.MultiSteps(optax.polyak_sgd(), 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", READERS)
def test_optax_rules_take_the_steps_that_they_take_alone(name, tmp_path):
    model, x, rule = AET.Encoder(Flux.Dense(6, 2)) * AET.Decoder(Flux.Dense(2, 6)), batch(), READERS[name]()

    @jax.jit
    def step(model, state):
        value, grad = jax.value_and_grad(loss := lambda model: AEs.mse_loss(model, x))(model)
        takes_extra = isinstance(rule, optax.GradientTransformationExtraArgs | optax.MultiSteps)
        extra = {"value": value, "grad": grad, "value_fn": loss} if takes_extra else {}
        change, state = rule.update(grad, state, model, **extra)
        return optax.apply_updates(model, change), state

    want, _ = step(*step(model, rule.init(model)))
    for epochs in (1, 2):
        AET.fit(model, x, rule, epochs=epochs, shuffle=False, checkpoint=tmp_path / "run.jld2", progress=False)
    assert_same(model, want, tol=1e-5)


def convolutional_vae():
    trunk = Flux.Chain(
        Flux.Conv((3, 3), (1, 2), Flux.relu, stride=2), Flux.BatchNorm(2), Flux.MaxPool((2, 2)), AET.Flatten()
    )
    up = Flux.Chain(
        Flux.Dense(2, 8), AET.Reshape(2, 2, 2, -1), Flux.ConvTranspose((3, 3), (2, 1), stride=2), Flux.sigmoid
    )
    return AET.JointGaussianLogEncoder(trunk, Flux.Dense(2, 2), Flux.Dense(2, 2)) * AET.BernoulliDecoder(up)


EXPORTED = {
    "AE": (make_ae, (6,), lambda model, x: model(x).decoder),
    "loss": (make_vae, (6,), lambda model, x: VAEs.loss(model, x, key=jax.random.key(0))),
    "images": (convolutional_vae, (5, 5, 1), lambda model, x: model.decoder(model.encoder(x).mu).p),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTED)
def test_export_for_any_batch_size(name):
    make, features, function = EXPORTED[name]
    model, shape = make(), jax.ShapeDtypeStruct((*features, *jax.export.symbolic_shape("n")), np.float32)
    exported = jax.export.export(jax.jit(lambda x: function(model, x)))(shape)
    x = AET.Random.rand(np.float32, *features, 3)
    assert_same(exported.call(x), function(model, x), tol=1e-5)


@pytest.mark.slow
def test_gradients_under_shard_map_and_explicit_sharding():
    script = """if True:
        import jax, numpy as np
        jax.config.update("jax_num_cpu_devices", 2)
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        from autoencodertoolkit import Flux
        from tests.support import assert_same

        for layer, shape in ((Flux.Dense(6, 3, Flux.relu), (6,)), (Flux.Conv((2, 2), (1, 2), stride=2), (4, 4, 1))):
            x, spec = np.random.default_rng(0).random((*shape, 8), np.float32), P(*[None] * len(shape), "b")
            total = lambda layer, x: (layer(x) ** 2).sum()
            want = jax.grad(total)(layer, x)
            mesh = jax.make_mesh((2,), ("b",), (AxisType.Auto,))
            summed = lambda layer, x: jax.lax.psum(total(layer, x), "b")
            spread = jax.shard_map(summed, mesh=mesh, in_specs=(P(), spec), out_specs=P())
            assert_same(jax.jit(jax.grad(spread))(layer, x), want, tol=1e-5)
            with jax.set_mesh(jax.make_mesh((2,), ("b",), (AxisType.Explicit,))):
                assert_same(jax.jit(jax.grad(total))(layer, jax.device_put(x, spec)), want, tol=1e-5)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
