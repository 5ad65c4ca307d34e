"""The deterministic autoencoder."""

from typing import Literal, overload

import jax.numpy as jnp

from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.scope import report
from .decoders import AbstractDeterministicDecoder, networks_in
from .encoders import AbstractDeterministicEncoder, compose
from .results import AEOutputs, Reconstruction
from .training import AbstractDeterministicAutoEncoder, penalty, target, trainer
from .typing import Array, Condition, Options, Penalty, Samples, Scalar

__getattr__ = networks_in(__name__)
__all__ = ["AE", "AbstractAEVariant", "mse_loss", "train_"]


@compiled
def mse_loss(
    ae: "AE",
    x_in: Samples,
    x_out: Samples | None = None,
    *,
    condition: Condition = None,
    reg_function: Penalty | None = None,
    reg_kwargs: Options = None,
    reg_strength: float = 1.0,
    regularization: Penalty | None = None,
) -> Scalar:
    """mean((x̂ - x_out)²) + reg_strength · reg_function(outputs, **reg_kwargs).

    Args:
        ae: The model.
        x_in: Its input.
        x_out: The target, if it is not the input.
        condition: Labels or covariates, for a conditional model.
        reg_function: A penalty on `outputs`, which are those of `ae(x_in, latent=True)`.
        reg_kwargs: Its keywords.
        reg_strength: Its weight.
        regularization: Another name for `reg_function`.
    """
    checks.instance(ae, AE, "ae")
    if reg_function is not None and regularization is not None:
        raise TypeError("expected reg_function or regularization, which mean the same, got both")
    x_out, outputs = target(x_in, x_out), ae(x_in, latent=True, condition=condition)
    reg_function = regularization if reg_function is None else reg_function
    return jnp.mean(ae.decoder.error(x_out, outputs.decoder)) + penalty(outputs, reg_function, reg_kwargs, reg_strength)


class AE(AbstractDeterministicAutoEncoder):
    """x̂ = decoder(encoder(x)). `encoder * decoder` makes one, which shares both."""

    encoder: AbstractDeterministicEncoder
    decoder: AbstractDeterministicDecoder

    def __check_init__(self) -> None:
        checks.instance(self.encoder, AbstractDeterministicEncoder, "an AE's encoder", "deterministic, such as Encoder")
        checks.instance(self.decoder, AbstractDeterministicDecoder, "an AE's decoder", "deterministic, such as Decoder")

    @overload
    def __call__(
        self, x: Samples, *, latent: Literal[False] = False, condition: Condition = None
    ) -> Reconstruction: ...

    @overload
    def __call__(self, x: Samples, *, latent: bool, condition: Condition = None) -> AEOutputs: ...

    @compiled
    def __call__(self, x: Samples, *, latent: bool = False, condition: Condition = None) -> Reconstruction | AEOutputs:
        """Returns `(decoder,)`, the reconstruction, or with `latent=True` `(encoder, decoder)`."""
        z = self.encode(x, condition)
        return AEOutputs(z, self.decode(z, condition)) if latent else Reconstruction(self.decode(z, condition))

    loss = mse_loss


class AbstractAEVariant(AbstractDeterministicAutoEncoder):
    """A model that is built around an `AE`, and shares it."""

    ae: AE

    def __check_init__(self) -> None:
        checks.instance(self.ae, AE, "ae")

    @compiled
    def __call__(self, x: Samples, *, latent: bool = False, condition: Condition = None) -> AEOutputs:
        """The forward pass of its AE."""
        return self.ae(x, latent=latent, condition=condition)

    def error(self, z: Array, x_in: Samples, x_out: Samples | None, condition: Condition) -> Scalar:
        """⟨‖x - x̂‖²⟩ for the codes `z` of `x_in`, which it reports as `error`."""
        errors = self.ae.decoder.error(target(x_in, x_out), self.decode(z, condition))
        report(error=(error := errors.sum() / (z.shape[-1] if z.ndim > 1 else 1)))
        return error


train_ = trainer(AE)
compose.register(AbstractDeterministicEncoder, AE)
