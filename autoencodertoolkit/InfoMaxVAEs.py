"""The InfoMax VAE (Rezaabad & Vishwanath 2020): a critic estimates I(x; z), and the VAE maximises it."""

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from ._core import noise
from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.forms import call_forms
from ._core.inputs.names import keywords
from ._core.scope import report
from ._core.stream.generator import Stream
from .decoders import decoder_loglikelihood, networks_in
from .Flux.layers.activations import Activation
from .Flux.layers.containers import AnyLayer, Chain, Layer, vcat
from .Flux.layers.dense import Dense
from .Flux.layers.initialisers import Initialiser, glorot_uniform
from .Flux.Optimisers.state import OptimiserState
from .layers import Flatten
from .layers.networks import Network, check_sizes, stack, with_head
from .results import InfoMaxOutputs, P, Q
from .training import Objective, penalty, target
from .training.step import chosen, train
from .typing import (
    Array,
    Condition,
    Data,
    Divergence,
    Key,
    Latent,
    LogLikelihood,
    Loss,
    Options,
    Penalty,
    Samples,
    Scalar,
)
from .VAEs import VAE, AbstractVAEVariant, D, E, Wraps, elbo_terms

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


class MutualInfoChain(Network):
    """The critic g(x, z) = mlp([data(x); latent(z)])."""

    data: AnyLayer
    latent: AnyLayer
    mlp: AnyLayer

    @overload
    def __init__(
        self, size_input: int | Sequence[int], n_latent: int, mlp_neurons: Sequence[int],
        mlp_activation: Sequence[Activation], output_activation: Activation, *, init: Initialiser = glorot_uniform,
    ) -> None:  # fmt: skip
        """A linear layer for each input, then dense layers to one number. `size_input` may be an image's shape."""
        n_input = math.prod(size_input) if isinstance(size_input, Sequence) else size_input
        check_sizes(n_input, n_latent)
        mlp = with_head(stack(n_input + n_latent, mlp_neurons, mlp_activation, init, "mlp"), 1, output_activation, init)
        data = Dense(n_input, n_input, init=init)
        self.hold(
            Chain(Flatten(), data) if isinstance(size_input, Sequence) else data,
            Dense(n_latent, n_latent, init=init),
            mlp,
        )

    @overload
    def __init__(self, data: Layer, latent: Layer, mlp: Layer) -> None:
        """From layers."""
        self.hold(data, latent, mlp)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @compiled
    def __call__(self, x: Samples, z: Latent) -> Float[Array, " batch"]:
        data, latent = self.data(x), self.latent(z)
        if data.shape[1:] != latent.shape[1:]:
            raise ValueError(f"z must have a column for each sample of x, got shapes {z.shape} and {x.shape}")
        return self.mlp(vcat(data, latent)).ravel(order="F")


class InfoMaxVAE(AbstractVAEVariant[E, D]):
    """A `VAE` and its critic `mi`, which take turns in each step."""

    mi: MutualInfoChain

    objectives = Objective("loss", ("vae",), "InfoMax Loss"), Objective("miloss", ("mi",), "MutualInfoChain Loss")

    def __check_init__(self) -> None:
        checks.instance(self.mi, MutualInfoChain, "mi")

    @overload  # type: ignore[override]
    def __call__(
        self: Wraps[Q, P], x: Samples, *, latent: Literal[False] = False, condition: Condition = None,
        seed: int | None = None, key: Key = None,
    ) -> P: ...  # fmt: skip

    @overload
    def __call__(
        self: Wraps[Q, P], x: Samples, *, latent: bool, condition: Condition = None, seed: int | None = None,
        key: Key = None,
    ) -> InfoMaxOutputs[Q, P]: ...  # fmt: skip

    @compiled
    def __call__(
        self: Any, x: Samples, *, latent: bool = False, condition: Condition = None, seed: int | None = None,
        key: Key = None,
    ) -> Any:  # fmt: skip
        """The decoder's output, or with `latent=True` `(vae, mi)`: the VAE's outputs and the estimate of I(x; z)."""
        outputs = self.vae(x, latent=latent, condition=condition)
        return InfoMaxOutputs(outputs, _information(self.mi, x, outputs.z, seed)) if latent else outputs

    def loss(self, x_in: Samples, x_out: Samples | None = None, **options: Any) -> Scalar:
        """`infomaxloss`, with its keywords."""
        return infomaxloss(self.vae, self.mi, x_in, x_out, **options)

    def miloss(self, x: Samples, **options: Any) -> Scalar:
        """`miloss`, with its keywords."""
        return miloss(self.vae, self.mi, x, **options)

    def call_loss(self, name: str, function: Loss | None, batch: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """As in Julia, a user's function takes the VAE and the critic, and the critic's loss takes no target."""
        batch = batch if name == "loss" else batch[:1]
        if function is None:
            return super().call_loss(name, None, batch, options)
        return function(self.vae, self.mi, *batch, **options)


@compiled
def shuffle_latent(
    z: Float[Array, "latent batch"], *, seed: int | None = None, key: Key = None
) -> Float[Array, "latent batch"]:
    """The samples of `z` in a random order, which `seed` or `key` fixes."""
    if z.ndim == 1:
        return z
    n = z.shape[-1]
    return z[..., noise.shuffle(n) if seed is None else _seeded_order(n, seed)]


@compiled
def variational_mutual_info(
    model: MutualInfoChain | InfoMaxVAE,
    x: Samples,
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
        return model(x, latent=True, seed=seed).mi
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
    x_in: Samples,
    x_out: Samples | None = None,
    *,
    condition: Condition = None,
    beta: float = 1.0,
    alpha: float = 1.0,
    reconstruction_loglikelihood: LogLikelihood = decoder_loglikelihood,
    kl_divergence: Divergence | None = None,
    regularization: Penalty | None = None,
    reg_strength: float = 1.0,
    seed: int | None = None,
    key: Key = None,
) -> Scalar:
    """The VAE's loss: -⟨log p(x|z)⟩ + β⟨KL⟩ - α I(x; z) + reg_strength · regularization(outputs).

    `seed` fixes the shuffle. The other arguments are those of `VAEs.loss`.
    """
    checks.numbers(beta=beta, alpha=alpha)
    terms = elbo_terms(
        vae, x_in, x_out, condition=condition, reconstruction_loglikelihood=reconstruction_loglikelihood,
        kl_divergence=kl_divergence,
    )  # fmt: skip
    loglikelihood, kl = terms.means()
    report(information=(information := _information(mi, x_in, terms.outputs.z, seed)))
    return -loglikelihood + beta * kl - alpha * information + penalty(terms.outputs, regularization, None, reg_strength)


@compiled
def miloss(
    vae: VAE,
    mi: MutualInfoChain,
    x: Samples,
    *,
    condition: Condition = None,
    regularization: Penalty | None = None,
    reg_strength: float = 1.0,
    seed: int | None = None,
    key: Key = None,
) -> Scalar:
    """The critic's loss: -I(x; z) + reg_strength · regularization(outputs)."""
    checks.instance(vae, VAE, "vae")
    outputs = vae(target(x), latent=True, condition=condition)
    return -_information(mi, x, outputs.z, seed) + penalty(outputs, regularization, None, reg_strength)


def train_(
    infomaxvae: InfoMaxVAE[Any, Any],
    x: Data,
    opt: OptimiserState | Data,
    opt_after_target: OptimiserState | None = None,
    *,
    condition: Condition = None,
    infomaxloss_function: Loss = infomaxloss,
    infomaxloss_kwargs: Options = None,
    miloss_function: Loss = miloss,
    miloss_kwargs: Options = None,
    verbose: bool = False,
    loss_return: bool = False,
    key: Key = None,
) -> Any:
    """A step for the VAE, then one for the critic: `train_(model, x, opt)` or `train_(model, x_in, x_out, opt)`.

    There are two loss functions, called as `f(vae, mi, x, **kwargs)`, and two losses to print or return.
    Otherwise it is `VAEs.train_`. If either step is not finite, neither is taken.
    """
    checks.instance(infomaxvae, InfoMaxVAE, "infomaxvae")
    of_vae = infomaxloss_function, keywords(infomaxloss_kwargs, "infomaxloss_kwargs")
    of_critic = miloss_function, keywords(miloss_kwargs, "miloss_kwargs")
    args = x, opt, opt_after_target
    return train(infomaxvae, args, chosen(infomaxvae, of_vae, of_critic), condition, verbose, loss_return, key)


def _seeded_order(n: int, seed: int) -> Any:
    return Stream(checks.integer(seed, "seed", least=0)).shuffle((n,))


def _information(mi: MutualInfoChain, x: Array, z: Array, seed: int | None) -> Scalar:
    checks.instance(mi, MutualInfoChain, "mi")
    # As in Julia, no gradient flows through the shuffled copy.
    return variational_mutual_info(mi, x, z, shuffle_latent(lax.stop_gradient(z), seed=seed))
