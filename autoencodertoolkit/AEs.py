"""The deterministic autoencoder."""

from typing import Any

from jaxtyping import Array, Float

from ._core.compilation.compiled import compiled
from ._core.inputs import checks
from ._core.inputs.names import Options, Record, record
from .decoders import AbstractDeterministicDecoder, networks_in
from .encoders import AbstractDeterministicEncoder, compose
from .Flux.Losses import mse
from .training import AbstractDeterministicAutoEncoder, Loss, Scalar, penalty, target, trainer

__getattr__ = networks_in(__name__)
__all__ = ["AE", "mse_loss", "train_"]


class AE(AbstractDeterministicAutoEncoder):
    """x̂ = decoder(encoder(x)). `encoder * decoder` makes one, which shares both."""

    encoder: AbstractDeterministicEncoder
    decoder: AbstractDeterministicDecoder

    def __check_init__(self) -> None:
        checks.instance(self.encoder, AbstractDeterministicEncoder, "an AE's encoder", "deterministic, such as Encoder")
        checks.instance(self.decoder, AbstractDeterministicDecoder, "an AE's decoder", "deterministic, such as Decoder")

    @compiled
    def __call__(self, x: Float[Array, "*features batch"], *, latent: bool = False) -> Record:
        """Returns `(decoder,)`, the reconstruction, or with `latent=True` `(encoder, decoder)`."""
        z = self.encoder(x)
        return record(encoder=z, decoder=self.decoder(z)) if latent else record(decoder=self.decoder(z))

    def loss(self, *batch: Any, **options: Any) -> Scalar:
        return mse_loss(self, *batch, **options)


@compiled
def mse_loss(
    ae: AE,
    x_in: Float[Array, "*features batch"],
    x_out: Float[Array, "*targets batch"] | None = None,
    *,
    reg_function: Loss | None = None,
    reg_kwargs: Options = None,
    reg_strength: float = 1.0,
    regularization: Loss | None = None,
) -> Scalar:
    """mean((x̂ - x_out)²) + reg_strength · reg_function(outputs, **reg_kwargs).

    Args:
        ae: The model.
        x_in: Its input.
        x_out: The target, if it is not the input.
        reg_function: A penalty on `outputs`, which are those of `ae(x_in, latent=True)`.
        reg_kwargs: Its keywords.
        reg_strength: Its weight.
        regularization: Another name for `reg_function`.
    """
    checks.instance(ae, AE, "ae")
    if reg_function is not None and regularization is not None:
        raise TypeError("expected reg_function or regularization, which mean the same, got both")
    x_out, outputs = target(x_in, x_out), ae(x_in, latent=True)
    checks.same_shape(**{"the reconstruction": outputs.decoder, "x_out": x_out})
    reg_function = regularization if reg_function is None else reg_function
    return mse(outputs.decoder, x_out) + penalty(outputs, reg_function, reg_kwargs, reg_strength)


train_ = trainer(AE)
compose.register(AbstractDeterministicEncoder, AE)
