"""What each plot draws, read back from its axes."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, RHVAEs, plots
from tests.support import FAMILIES, batch, make_ae, make_rhvae, make_vae


@pytest.fixture
def ax():
    return Figure().subplots()


def linear_ae(weight):
    """Encodes by `weight.T` and decodes by `weight`."""
    weight = np.asarray(weight, np.float32)
    return AET.Encoder(Flux.Chain(Flux.flatten, Flux.Dense(weight.T))) * AET.Decoder(Flux.Dense(weight))


def picture(ax):
    return np.asarray(ax.images[0].get_array())


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_losses_count_epochs_from_one(ax):
    assert plots.losses(AET.History([3.0, 2.0], [4.0, 1.0]), ax=ax) is ax
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 3], [2, 2]], [[1, 4], [2, 1]]]
    assert legend(ax) == ["training", "validation"]


def test_only_a_call_without_axes_opens_a_figure(ax):
    before = plt.get_fignums()
    plots.losses(AET.History([1.0]), ax=ax)
    assert plt.get_fignums() == before
    new = plots.losses(AET.History([1.0]))
    assert plt.gcf() is new.figure and legend(new) == ["training"]
    plt.close(new.figure)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("flat", [False, True])
def test_images_stand_upright_above_their_reconstructions(ax, channels, flat):
    x = Random.rand(3, 2, channels, 5)
    model = linear_ae(np.eye(6 * channels) / 2)
    plots.reconstructions(model, Flux.flatten(x) if flat else x, n=4, shape=x.shape[:3] if flat else None, ax=ax)
    row = np.hstack([x[..., i].swapaxes(0, 1) for i in range(4)]).squeeze()
    np.testing.assert_allclose(picture(ax), np.vstack([row, row / 4]), atol=1e-6)
    assert ax.yaxis_inverted() and [len(gutter.get_segments()) for gutter in ax.collections] == [3, 1]


def test_other_data_is_drawn_as_points_and_lines(ax):
    x = Random.randn(6)
    plots.reconstructions(linear_ae(np.eye(6) / 2), x, ax=ax)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [x, x / 4], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_can_be_drawn(family):
    model, x, axes = FAMILIES[family](), batch(), Figure().subplots(3)
    plots.reconstructions(model, x, ax=axes[0])
    plots.latent(model, x, ax=axes[1])
    plots.manifold(model, n=2, shape=(3, 2), ax=axes[2])
    assert all(ax.has_data() for ax in axes)


def test_latent_counts_dimensions_from_one(ax):
    x = batch()
    plots.latent(linear_ae(np.eye(6)), x, dims=(3, 1), ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), x[[2, 0]].T)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$z_{3}$", "$z_{1}$")


@pytest.mark.parametrize("labels", [[7] * 8, [5, 2] * 4, list("cabcabca"), [0.5, 2.0] * 4, list(range(15))])
def test_the_legend_has_the_colour_of_each_class(ax, labels):
    plots.latent(make_ae(), batch(len(labels)), labels, ax=ax)
    colours = dict(
        zip(legend(ax), (tuple(key.get_facecolor()[0]) for key in ax.get_legend().legend_handles), strict=True)
    )
    dots = ax.collections[0]
    wanted = [colours[f"{label:g}" if isinstance(label, float) else str(label)] for label in labels]
    np.testing.assert_allclose(dots.to_rgba(dots.get_array()), wanted)
    assert len(set(wanted)) == len(set(labels))


def test_many_labels_get_a_colour_bar(ax):
    plots.latent(make_ae(), batch(30), np.linspace(3, 4, 30), ax=ax)
    assert ax.get_legend() is None and ax.collections[0].colorbar.ax.get_ylim() == (3, 4)


def test_each_tile_of_the_manifold_lies_at_its_latent_point(ax):
    plots.manifold(linear_ae(np.eye(3)), n=2, limits=((0, 1), (2, 4)), shape=(3, 1), ax=ax)
    assert picture(ax).tolist() == [[0, 4, 0, 1, 4, 0], [0, 2, 0, 1, 2, 0]]
    assert list(ax.images[0].get_extent()) == [-0.5, 1.5, 1, 5]


def test_one_latent_dimension():
    model, (left, right) = linear_ae([[1], [0]]), Figure().subplots(2)
    assert picture(plots.manifold(model, n=3, limits=(0, 2), shape=(1, 2), ax=left)).tolist() == [[0, 1, 2], [0, 0, 0]]
    assert plots.latent(model, [[5, 6], [0, 0]], ax=right).collections[0].get_offsets().tolist() == [[5, 0], [6, 1]]


def test_metric_volume_has_the_first_dimension_across_and_the_second_upwards(ax):
    rhvae, curves = make_rhvae(), Random.randn(2, 5, 3)
    RHVAEs.update_metric_(rhvae)
    plots.metric_volume(rhvae, limits=((-1, 0), (0, 2)), n=2, geodesics=curves, ax=ax)
    G = np.asarray(RHVAEs.metric_tensor([[-1, 0, -1, 0], [2, 2, 0, 0]], rhvae))
    np.testing.assert_allclose(picture(ax).ravel(), np.linalg.slogdet(G.T)[1] / 2, atol=1e-5)
    np.testing.assert_array_equal([line.get_xydata() for line in ax.lines], curves.T)


def test_metric_volume_of_a_linear_decoder_is_constant(ax):
    plots.metric_volume(linear_ae([[2, 0], [0, 3]]), n=2, ax=ax)
    np.testing.assert_allclose(picture(ax), np.log(6), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plots.latent(make_vae(), batch(), [1, 2], ax=ax), "labels must have one entry"),
        (lambda ax: plots.latent(make_vae(), batch(), dims=(0, 1), ax=ax), "dims"),
        (lambda ax: plots.latent(make_vae(), batch(), dims=1, ax=ax), "dims must be two"),
        (lambda ax: plots.reconstructions(make_vae(), batch(), shape=(2, 2), ax=ax), "shape must be"),
        (lambda ax: plots.manifold(make_vae(), n=2, ax=ax), "shape must be"),
        (lambda ax: plots.manifold(make_vae(), limits=(1, 1), ax=ax), "limits must be"),
        (lambda ax: plots.metric_volume(linear_ae(np.eye(1)), n=2, ax=ax), "two latent dimensions"),
        (lambda ax: plots.metric_volume(make_ae(), n=2, geodesics=np.ones((9, 2)), ax=ax), "geodesics must have"),
    ],
)
def test_errors_name_the_argument(ax, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(ax)
