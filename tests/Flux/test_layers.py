"""What the recordings of Flux's layers do not show."""

import operator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoencodertoolkit as AET
from autoencodertoolkit import AEs, Flux, Random
from autoencodertoolkit.Flux import BatchNorm, Chain, Conv, ConvTranspose, Dense, Dropout
from tests.support import assert_same, batch, differs, unchanged


@pytest.mark.parametrize("shape", [(400,), (400, 1), (400, 5), (400, 64), (400, 2, 3), (400, 0)])
def test_dense_is_the_same_in_every_layout(shape):
    layer, x = Dense(Random.randn(3, 400) / 20, Random.randn(3), Flux.tanh), Random.randn(*shape)
    assert_same(layer(x), np.tanh(np.tensordot(layer.weight, x, 1).T + np.asarray(layer.bias)).T, tol=1e-5)


def test_an_activation_that_is_not_elementwise_sees_julias_layout():
    assert_same(Dense(6, 3, Flux.softmax)(batch()).sum(0), np.ones(8), tol=1e-6)


def test_a_chain_is_indexed_sliced_and_unpacked():
    a, b, c = Dense((6, 5)), Flux.relu, Dense(5, 2, σ=Flux.tanh, bias=False)
    named, x = Chain(first=a, middle=b, last=c), batch()
    assert named["last"] is named.layers.last is named[-1] is c and len(named) == 3
    assert named[1:]["last"] is c and c.bias is False
    assert_same((Chain(*named)(x), Chain([a, b, c])[1:](a(x))), (named(x), named(x)), tol=1e-6)


def test_parallel_adds_any_number_of_branches_or_takes_an_input_for_each():
    x = batch()
    assert_same(Flux.Parallel(operator.add, *[Flux.identity] * 3)(x), 3 * x, tol=1e-6)
    assert_same(Flux.Parallel(Flux.hcat, Flux.identity, jnp.negative)(x, x[:, :2]), np.hstack([x, -x[:, :2]]))


def test_a_convolution_flips_its_kernel():
    assert Conv(np.reshape([1, 2, 3], (3, 1, 1)), False)(np.reshape([1, 0, 0], (3, 1, 1))).item() == 3


@pytest.mark.slow
@given(kernel=st.integers(1, 5), stride=st.integers(1, 3))
def test_same_padding_divides_or_multiplies_the_size_by_the_stride(kernel, stride):
    options, x = {"stride": stride, "pad": Flux.SamePad()}, np.ones((12, 1, 1))
    assert len(Conv((kernel,), (1, 1), **options)(x)) == 12 // stride
    assert len(ConvTranspose((kernel,), (1, 1), **options)(x)) == 12 * stride


@pytest.mark.parametrize("kernel", [3, 4])
def test_a_transposed_convolution_with_same_padding_doubles_the_length(kernel):
    assert len(ConvTranspose((kernel,), (1, 1), stride=2, pad=Flux.SamePad())(np.ones((32, 1, 1)))) == 64


@pytest.mark.slow
def test_pooling_and_upsampling():
    x = Random.randn(np.float32, 4, 6, 3, 2)
    blocks = x.reshape(2, 2, 3, 2, 3, 2)
    assert_same(Flux.AdaptiveMaxPool((2, 3))(x), blocks.max((1, 3)))
    assert_same(Flux.AdaptiveMeanPool((2, 3))(x), blocks.mean((1, 3)), tol=1e-6)
    assert_same(Flux.GlobalMaxPool()(x), x.max((0, 1), keepdims=True))
    assert_same(Flux.GlobalMeanPool()(x), x.mean((0, 1), keepdims=True), tol=1e-6)
    assert_same(Flux.MeanPool((2, 3))(Flux.Upsample(size=(8, 18))(x)), x, tol=1e-6)
    (grad,) = Flux.gradient(lambda x: Flux.MaxPool((2, 2))(x).sum(), x)
    assert_same(grad, (blocks == blocks.max((1, 3), keepdims=True)).reshape(x.shape))


@pytest.mark.slow
@pytest.mark.parametrize(("k", "stride", "pad"), [((3, 2), (2, 1), 1), ((6, 3), (2, 3), 2), ((5, 7), (5, 1), 0)])
@pytest.mark.parametrize(("layer", "reduce", "fill"), [(Flux.MaxPool, jnp.max, -np.inf), (Flux.MeanPool, jnp.mean, 0)])
def test_pooling_and_its_gradient_match_the_definition(layer, reduce, fill, k, stride, pad):
    def definition(x):
        x = jnp.pad(x, [(pad, pad)] * 2 + [(0, 0)] * 2, constant_values=fill)
        rows, columns = (
            np.arange(0, n - w + 1, s)[:, None] + np.arange(w) for n, w, s in zip(x.shape[:2], k, stride, strict=True)
        )
        return reduce(x[rows][:, :, columns], (1, 3))

    x = Random.randn(11, 9, 2, 3)
    got, want = (
        Flux.withgradient(lambda x, f=f: (jnp.sin(f(x)).mean(), f(x)), x)
        for f in (layer(k, stride=stride, pad=pad), definition)
    )
    assert_same(got, want, tol=1e-6)


@pytest.mark.parametrize("k", [2, 5])
def test_max_pooling_passes_nan_on_and_gives_a_tie_to_one_element(k):
    pool, x = Flux.MaxPool((k, k), pad=1, stride=k), -np.ones((k - 1, k - 1, 1, 1))
    (grad,) = Flux.gradient(lambda x: pool(x).sum(), x)
    assert pool(x).item() == -1 and sorted(grad.ravel())[-1] == grad.sum() == 1
    x[-1, -1] = np.nan
    assert np.isnan(pool(x).item())


def normalised_ae():
    return AET.Encoder(Chain(Dense(6, 4), BatchNorm(4), Dropout(0.5))) * AET.Decoder(Dense(4, 6))


def test_batchnorm_and_dropout_are_inactive_outside_training():
    model, x = normalised_ae(), batch()
    with unchanged(model):
        assert_same(model.encoder(x), model.encoder.encoder[0](x) / np.sqrt(1 + 1e-5), tol=1e-6)


STEPS = {
    "train_": lambda model, x: AEs.train_(model, x, Flux.setup(Flux.Descent(0), model)),
    "own loss": lambda model, x: AEs.train_(
        model, x, Flux.setup(Flux.Descent(0), model), loss_function=lambda *a: AEs.mse_loss(*a)
    ),
    "gradient": lambda model, x: Flux.gradient(lambda m: AEs.mse_loss(m, x), model),
    "gradient of two": lambda model, x: Flux.gradient(lambda e, d: d(e(x)).sum(), model.encoder, model.decoder),
    "trainmode_": lambda model, x: Flux.trainmode_(model)(x),
    "fit": lambda model, x: AET.fit(model, x, Flux.Descent(0), epochs=1, progress=False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
def test_running_statistics_change_in_place(name):
    model, x = normalised_ae(), batch()
    dense, norm, _ = model.encoder.encoder
    STEPS[name](model, x)
    hidden = np.asarray(dense(x))
    assert_same((norm.μ, norm.σ2), (0.1 * hidden.mean(1), 0.9 + 0.1 * hidden.var(1, ddof=1)), tol=1e-6)


def test_testmode_overrides_training_and_auto_restores_it():
    model, x = Flux.testmode_(normalised_ae()), batch()
    with unchanged(model):
        assert_same(Flux.withgradient(lambda m: AEs.mse_loss(m, x), model).val, AEs.mse_loss(model, x), tol=1e-6)
    Flux.testmode_(model, "auto")
    assert differs(Flux.withgradient(lambda m: AEs.mse_loss(m, x), model).val, AEs.mse_loss(model, x))


def test_no_tracer_stays_in_a_model():
    norm, x = Flux.trainmode_(BatchNorm(6)), batch()
    with unchanged(norm):
        with pytest.raises(RuntimeError, match="cannot change"):
            jax.jit(lambda x: norm(x))(x)
        with pytest.raises(RuntimeError, match="cannot change"):
            eqx.filter_grad(lambda layer: layer(x).sum())(norm)
        with pytest.raises(RuntimeError, match="closes over"):
            Flux.gradient(lambda x: norm(x).sum(), x)
        with pytest.raises(RuntimeError, match="cannot be assigned"):
            jax.jit(lambda value: setattr(norm, "mu", value))(jnp.ones(6))


def test_a_users_jit_inside_a_loss_knows_the_mode():
    layers, x = Flux.Chain(Flux.Scale(6), Flux.Dropout(1.0)), 5 + batch()
    apply = eqx.filter_jit(lambda layers, x: layers[1](layers[0](x), key=jax.random.key(0)).mean())
    assert apply(layers, x) > 4
    assert Flux.withgradient(lambda layers: apply(layers, x), layers).val == 0


def test_batchnorm_refuses_one_sample_in_training_only():
    model, x = AET.Encoder(BatchNorm(1)) * AET.Decoder(Dense(1, 1)), np.ones((1, 1))
    with unchanged(model), pytest.raises(ValueError, match="at least 2 values"):
        AEs.train_(model, x, Flux.setup(Flux.Adam(), model))
    assert model.encoder(x).item() == pytest.approx(1, abs=1e-4)


def test_dropout_keeps_the_mean_and_draws_a_new_mask():
    layer, x = Dropout(0.25, active=True), np.ones((200, 100))
    y = np.asarray(layer(x))
    assert np.unique(y) == pytest.approx([0, 4 / 3]) and y.mean() == pytest.approx(1, abs=0.02)
    assert differs(layer(x), y)
    channels = np.asarray(Dropout(0.5, dims=3, active=True)(np.ones((2, 2, 50, 3))))
    assert np.ptp(channels, axis=(0, 1, 3)).max() == 0 < np.ptp(channels)


def test_layernorm_has_a_finite_gradient_at_a_constant_sample():
    assert np.isfinite(Flux.gradient(lambda x: Flux.LayerNorm(3)(x)[0].sum(), np.ones((3, 2)))[0]).all()


@pytest.mark.parametrize(
    ("init", "variance"),
    [
        (Flux.glorot_uniform, 2 / 500),
        (Flux.glorot_normal(gain=2), 8 / 500),
        (Flux.kaiming_uniform, 2 / 300),
        (Flux.kaiming_normal, 2 / 300),
        (Flux.orthogonal, 1 / 300),
        (Flux.truncated_normal(std=0.1), 0.01),
    ],
)
def test_initialisers_have_their_variances(init, variance):
    assert float(Dense(300, 200, init=init).weight.var()) == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Dense(2.0, 3), TypeError, "n_in must be an integer, got 2.0"),
        (lambda: Dense(2, 3, "relu"), TypeError, "sigma must be a function.*'relu'"),
        (lambda: Dense(np.ones((2, 3)), np.ones(3)), ValueError, r"bias must be .* shape \(2,\)"),
        (lambda: Dense(2, 3, activation=Flux.relu), TypeError, "Dense.* unexpected keyword argument 'activation'"),
        (lambda: Chain(AET.Flatten), TypeError, r"did you mean Flatten\(...\)"),
        (lambda: Conv(3, (1, 2)), TypeError, "kernel size must be a tuple"),
        (lambda: Conv((3, 3), (1, 2))(np.ones((8, 1, 5, 5))), ValueError, r"\(width, height, 1, batch\)"),
        (lambda: Conv((3, 3), (1, 2))(np.ones((2, 2, 1, 5))), ValueError, r"size \(3, 3\) or more"),
        (lambda: Conv((3,), (3, 4), groups=2), ValueError, "groups must divide"),
        (lambda: BatchNorm(6)(batch().T), ValueError, "pass x.T"),
        (lambda: Dropout(1.5), ValueError, "p must be between 0 and 1"),
        (lambda: Flux.softmax(batch(), dims=0), ValueError, "dims counts from 1"),
        (lambda: Flux.mse(np.ones((8, 1)), np.ones((8, 32))), ValueError, r"\(8, 1\), got \(8, 32\)"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_pythons_sum_aggregates_everything_as_julias_does():
    assert Flux.mse(np.ones((2, 3)), np.zeros((2, 3)), agg=sum) == 6


@pytest.mark.parametrize(("flux", "divisor"), [("0.14", 7), ("0.15", 5), ("0.16", 5), ("0.16.11", 13**0.5)])
def test_layer_norm_of_each_version_of_flux(flux, divisor):
    layer = Flux.LayerNorm(2, eps=4, flux=flux)
    np.testing.assert_allclose(layer(np.float32([-3, 3])), [-3 / divisor, 3 / divisor], rtol=1e-6)
    assert "flux" not in Flux.state(layer)._fields
