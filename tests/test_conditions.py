"""`condition=`: labels and covariates, through training, evaluation, sampling and geometry."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux, HVAEs, MMDVAEs, Random, RHVAEs, diffgeo, evaluation
from autoencodertoolkit.models import CVAE, IWAE
from tests.support import FEATURES, LATENT, SIZES, assert_same, batch, make_vae, unchanged

pytestmark = pytest.mark.slow

KEY, LABELS = jax.random.key(0), np.arange(8) % 3


def make_cvae(n_classes=3):
    encoder = AET.JointGaussianLogEncoder(FEATURES + 3, *SIZES[1:])
    return CVAE(encoder, AET.SimpleGaussianDecoder(FEATURES, LATENT + 3, *SIZES[2:]), n_classes=n_classes)


@pytest.mark.parametrize("wrap", [lambda vae: vae, IWAE, HVAEs.HVAE, MMDVAEs.MMDVAE])
def test_fit_keeps_each_label_with_its_sample(wrap):
    model, x, labels = wrap(make_cvae()), batch(12), Random.randperm(12) % 3
    twin, loader = copy.deepcopy(model), Flux.DataLoader((x, labels), batchsize=4, shuffle=True)
    Random.seed_(1)
    AET.fit(model, x, Flux.Descent(0.01), condition=labels, epochs=1, batchsize=4, progress=False)
    Random.seed_(1)
    opt = Flux.setup(Flux.Descent(0.01), twin)
    for part, condition in loader:
        AET.train_(twin, part, opt, condition=condition)
    assert_same(model, twin, tol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, list, jnp.asarray])
def test_labels_keep_their_type(form):
    seen, vae, x = [], make_vae(), batch()

    def loss(model, x, condition):
        seen.append((condition.dtype.kind, condition.shape))
        return model.loss(x) + jnp.arange(3.0)[condition].sum()

    options = {"loss_function": loss, "epochs": 1, "batchsize": 4, "progress": False}
    AET.train_(vae, x[:, :4], Flux.setup(Flux.Adam(), vae), condition=form(LABELS[:4]), loss_function=loss)
    AET.fit(vae, x, Flux.Adam(), condition=form(LABELS), validation=x, validation_condition=form(LABELS), **options)
    AET.fit(vae, Flux.DataLoader({"x": x, "condition": LABELS}, batchsize=4), Flux.Adam(), **options)
    assert set(seen) == {("i", (4,))}


def test_labels_are_one_hot_covariates_and_one_holds_for_all():
    cvae, x = make_cvae(), batch()
    covariates, hot = CVAE(cvae.encoder, cvae.decoder), np.eye(3)[:, LABELS]
    expected = cvae.decoder(np.vstack([cvae.encoder(np.vstack([x, hot])).mu, hot])).mu
    for model, condition in ((cvae, LABELS), (covariates, hot)):
        got = evaluation.reconstruct(model, x, condition=condition, batchsize=3)
        np.testing.assert_allclose(got, expected, atol=1e-5)
        np.testing.assert_allclose(
            evaluation.reconstruct(model, x[:, 1], condition=condition[..., 1]), got[:, 1], atol=1e-5
        )
    assert_same(AET.sample(cvae, 4, condition=2, key=KEY), AET.sample(cvae, 4, condition=[2] * 4, key=KEY))
    assert cvae(x[:, 0], condition=1).mu.shape == covariates(x[:, 0], condition=hot[:, 0]).mu.shape == (FEATURES,)


def test_each_importance_sample_has_the_label_of_its_data():
    cvae, x = make_cvae(), 3 * batch()
    cvae.decoder.decoder[0].weight *= np.array([0, 0, 9, 9, 9])  # z is ignored, so p(x|c) has a closed form
    cvae.encoder.mu.weight *= 0
    cvae.encoder.logsigma.weight *= 0
    expected = AET.decoder_loglikelihood(x, x[:2], cvae.decoder, cvae(x, condition=LABELS))
    got = evaluation.log_marginal_likelihood(cvae, x, condition=LABELS, n_samples=5, batchsize=4)
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_each_geodesic_has_its_own_condition():
    cvae, start, end = make_cvae(), Random.randn(LATENT, 3), Random.randn(LATENT, 3)
    together = diffgeo.geodesics(cvae, start, end, condition=[0, 1, 2], n_points=8).length
    fixed = diffgeo.geodesics(lambda z: cvae.decoder(jnp.append(z, jnp.eye(3)[1])).mu, start, end, n_points=8).length
    assert together[1] == pytest.approx(fixed[1], rel=1e-3) and together[0] != pytest.approx(fixed[0], rel=1e-3)


def test_a_cvae_draws_the_digit_that_it_is_asked_for_and_resumes(tmp_path):
    (images, labels), _ = AET.datasets.digits()
    x, hidden = Flux.flatten(images), ([64], [Flux.relu])
    encoder = AET.JointGaussianLogEncoder(74, 2, *hidden, Flux.identity)
    cvae = CVAE(encoder, AET.BernoulliDecoder(64, 12, *hidden, Flux.sigmoid), n_classes=10)
    options = {"checkpoint": tmp_path / "run.jld2", "partial": False, "progress": False}
    for epochs in (5, 10):
        history = AET.fit(cvae, x, Flux.Adam(1e-2), condition=labels, epochs=epochs, **options)
    assert len(history.metrics["kl"]) == 10
    with pytest.raises(ValueError, match="checksum of data"):
        AET.fit(cvae, x, Flux.Adam(1e-2), condition=labels[::-1], epochs=11, **options)
    JLD2.jldsave(tmp_path / "model.jld2", model=cvae)
    drawn = AET.sample(JLD2.load(tmp_path / "model.jld2", "model"), 100, condition=np.arange(100) % 10, mean=True)
    nearest = np.linalg.norm(drawn[:, :, None] - x[:, None], axis=0).argmin(1)
    assert (labels[nearest] == np.arange(100) % 10).mean() > 0.9
    assert AET.plots.reconstructions(cvae, x, condition=labels, shape=(8, 8)).images
    assert AET.plots.manifold(cvae, condition=3, n=3, shape=(8, 8)).images
    assert AET.plots.latent(cvae, x, labels, condition=labels).collections


@pytest.mark.parametrize(
    ("condition", "message"),
    [(None, "got None"), (LABELS + 1, "from 0 to 2"), (LABELS / 2, "from 0 to 2"),
     (LABELS[:5], "each of the 8 samples"), (np.array(["a"] * 8), "real numbers")],
)  # fmt: skip
def test_a_wrong_condition_changes_nothing(condition, message):
    cvae = make_cvae()
    with unchanged(cvae), pytest.raises((TypeError, ValueError), match=f"condition must.*{message}"):
        AET.train_(cvae, batch(), Flux.setup(Flux.Adam(), cvae), condition=condition)


def test_a_condition_is_never_ignored():
    with pytest.raises(TypeError, match="needs a conditional model"):
        make_vae()(batch(), condition=LABELS)
    with pytest.raises(TypeError, match="an RHVAE takes no condition"):
        RHVAEs.RHVAE(make_cvae(), RHVAEs.MetricChain(*SIZES), batch(), 1.0, 0.1)
