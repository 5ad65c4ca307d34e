"""The InfoMax VAE (Rezaabad & Vishwanath 2020): a critic estimates I(x; z), and the VAE maximises it."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ._core import noise
from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.names import Options, Record, record
from ._core.noise import Key
from ._core.stream.generator import Stream
from .decoders import decoder_loglikelihood, networks_in
from .encoders import encoder_kl
from .Flux.layers.activations import Activation
from .Flux.layers.containers import Chain, Layer, vcat
from .Flux.layers.dense import Dense
from .Flux.layers.initialisers import Initialiser, glorot_uniform
from .Flux.Optimisers.state import OptimiserState
from .layers import Flatten
from .layers.networks import Network, check_sizes, stack, with_head
from .training import Batch, Loss, Scalar, loss_call, minimise, penalty, target, train
from .VAEs import VAE, AbstractVAEVariant, elbo_terms

__getattr__ = networks_in(__name__)
__all__ = [
    "InfoMaxVAE",
    "MutualInfoChain",
    "infomaxloss",
    "miloss",
    "shuffle_latent",
    "train_",
    "variational_mutual_info",
]


class MutualInfoChain(Network, init=False):
    """The critic g(x, z) = mlp([data(x); latent(z)]): `MutualInfoChain(data, latent, mlp)`, or `from_sizes`."""

    data: Layer
    latent: Layer
    mlp: Layer

    @staticmethod
    def from_sizes(
        size_input: int | Sequence[int], n_latent: int, mlp_neurons: Sequence[int],
        mlp_activation: Sequence[Activation], output_activation: Activation, *, init: Initialiser = glorot_uniform,
    ) -> tuple[Layer, ...]:  # fmt: skip
        """A linear layer for each input, then dense layers to one number. `size_input` may be an image's shape."""
        n_input = math.prod(size_input) if isinstance(size_input, Sequence) else size_input
        check_sizes(n_input, n_latent)
        mlp = with_head(stack(n_input + n_latent, mlp_neurons, mlp_activation, init, "mlp"), 1, output_activation, init)
        data = Dense(n_input, n_input, init=init)
        return (
            Chain(Flatten(), data) if isinstance(size_input, Sequence) else data,
            Dense(n_latent, n_latent, init=init),
            mlp,
        )

    @compiled
    def __call__(self, x: Float[Array, "*features batch"], z: Float[Array, "latent *batch"]) -> Float[Array, " batch"]:
        data, latent = self.data(x), self.latent(z)
        if data.shape[1:] != latent.shape[1:]:
            raise ValueError(f"z must have a column for each sample of x, got shapes {z.shape} and {x.shape}")
        return self.mlp(vcat(data, latent)).ravel(order="F")


class InfoMaxVAE(AbstractVAEVariant):
    """A `VAE` and its critic `mi`, which take turns in each step."""

    mi: MutualInfoChain

    loss_names = ("InfoMax Loss", "MutualInfoChain Loss")
    trained_apart = ("vae", "mi")

    def __check_init__(self) -> None:
        checks.instance(self.mi, MutualInfoChain, "mi")

    @compiled
    def __call__(
        self, x: Float[Array, "*features batch"], *, latent: bool = False, seed: int | None = None, key: Key = None
    ) -> Record:
        """The decoder's output, or with `latent=True` `(vae, mi)`: the VAE's outputs and the estimate of I(x; z)."""
        with noise.using(key):
            outputs = self.vae(x, latent=latent)
            return record(vae=outputs, mi=_information(self.mi, x, outputs.z, seed)) if latent else outputs

    def loss(self, *batch: Any, **options: Any) -> Scalar:
        return self.objective(batch, None, options)

    def objective(self, batch: Batch, loss_function: Loss | None, loss_kwargs: dict[str, Any]) -> Scalar:
        return (loss_function or infomaxloss)(self.vae, self.mi, *batch, **loss_kwargs)

    def step(self, opt: OptimiserState, batch: Batch, *loss: Any) -> tuple[Scalar, ...]:
        critic_loss, options = loss[2:] or (miloss, {})
        first = minimise(lambda model: model.objective(batch, *loss[:2]), self, opt, ("vae",))
        return first, minimise(lambda model: critic_loss(model.vae, model.mi, batch[0], **options), self, opt, ("mi",))


@compiled
def shuffle_latent(
    z: Float[Array, "latent batch"], *, seed: int | None = None, key: Key = None
) -> Float[Array, "latent batch"]:
    """The samples of `z` in a random order, which `seed` or `key` fixes."""
    if z.ndim == 1:
        return z
    with noise.using(key):
        n = z.shape[-1]
        return z[..., noise.shuffle(n) if seed is None else _seeded_order(n, seed)]


@compiled
def variational_mutual_info(
    model: MutualInfoChain | InfoMaxVAE,
    x: Float[Array, "*features batch"],
    z: Float[Array, "latent batch"] | None = None,
    z_shuffle: Float[Array, "latent batch"] | None = None,
    *,
    seed: int | None = None,
    key: Key = None,
) -> Scalar:
    """The lower bound I(x; z) ≥ ⟨g(x, z)⟩ - ⟨exp(g(x, z_shuffle) - 1)⟩.

    `model` is a critic or an `InfoMaxVAE`. The latter draws `z` and `z_shuffle` itself if they are left out.
    """
    if isinstance(model, InfoMaxVAE) and z is None:
        return model(x, latent=True, seed=seed, key=key).mi
    checks.instance(model, MutualInfoChain | InfoMaxVAE, "model", "a MutualInfoChain or an InfoMaxVAE")
    if z is None or z_shuffle is None:
        raise TypeError(
            f"z and z_shuffle must both be arrays, got {checks.describe(z)} and {checks.describe(z_shuffle)}"
        )
    critic = model.mi if isinstance(model, InfoMaxVAE) else model
    return jnp.mean(critic(x, z)) - jnp.mean(jnp.exp(critic(x, z_shuffle) - 1))


@compiled
def infomaxloss(
    vae: VAE,
    mi: MutualInfoChain,
    x_in: Float[Array, "*features batch"],
    x_out: Float[Array, "*targets batch"] | None = None,
    *,
    beta: float = 1.0,
    alpha: float = 1.0,
    reconstruction_loglikelihood: Loss = decoder_loglikelihood,
    kl_divergence: Loss = encoder_kl,
    regularization: Loss | None = None,
    reg_strength: float = 1.0,
    seed: int | None = None,
    key: Key = None,
) -> Scalar:
    """The VAE's loss: -⟨log p(x|z)⟩ + β⟨KL⟩ - α I(x; z) + reg_strength · regularization(outputs).

    `seed` fixes the shuffle. The other arguments are those of `VAEs.loss`.
    """
    checks.numbers(beta=beta, alpha=alpha, reg_strength=reg_strength)
    with noise.using(key):
        loglikelihood, kl, outputs = elbo_terms(vae, x_in, x_out, reconstruction_loglikelihood, kl_divergence)
        information = _information(mi, x_in, outputs.z, seed)
        return -loglikelihood + beta * kl - alpha * information + penalty(outputs, regularization, None, reg_strength)


@compiled
def miloss(
    vae: VAE,
    mi: MutualInfoChain,
    x: Float[Array, "*features batch"],
    *,
    regularization: Loss | None = None,
    reg_strength: float = 1.0,
    seed: int | None = None,
    key: Key = None,
) -> Scalar:
    """The critic's loss: -I(x; z) + reg_strength · regularization(outputs)."""
    checks.instance(vae, VAE, "vae")
    with noise.using(key):
        outputs = vae(target(x, None), latent=True)
        return -_information(mi, x, outputs.z, seed) + penalty(outputs, regularization, None, reg_strength)


def train_(
    infomaxvae: InfoMaxVAE,
    *args: Any,
    infomaxloss_function: Loss = infomaxloss,
    infomaxloss_kwargs: Options = None,
    miloss_function: Loss = miloss,
    miloss_kwargs: Options = None,
    verbose: bool = False,
    loss_return: bool = False,
    key: Key = None,
) -> tuple[float, float] | None:
    """A step for the VAE, then one for the critic: `train_(model, x, opt)` or `train_(model, x_in, x_out, opt)`.

    There are two loss functions, called as `f(vae, mi, x, **kwargs)`, and two losses to print or return.
    Otherwise it is `VAEs.train_`. If either step is not finite, neither is taken.
    """
    checks.instance(infomaxvae, InfoMaxVAE, "infomaxvae")
    of_vae = loss_call(infomaxvae, infomaxloss_function, infomaxloss_kwargs, "infomaxloss_kwargs")
    of_critic = loss_call(infomaxvae, miloss_function, miloss_kwargs, "miloss_kwargs")
    return train(infomaxvae, args, (*of_vae, *of_critic), verbose, loss_return, key)


def _seeded_order(n: int, seed: int) -> Any:
    return Stream(checks.integer(seed, "seed", least=0)).shuffle((n,))


def _information(mi: MutualInfoChain, x: Array, z: Array, seed: int | None) -> Scalar:
    checks.instance(mi, MutualInfoChain, "mi")
    # As in Julia, no gradient flows through the shuffled copy.
    return variational_mutual_info(mi, x, z, shuffle_latent(lax.stop_gradient(z), seed=seed))
