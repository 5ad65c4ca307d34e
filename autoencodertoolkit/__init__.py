"""AutoEncoderToolkit.jl in Python, on JAX."""

from . import AEs, Flux, HVAEs, InfoMaxVAEs, MMDVAEs, Random, RHVAEs, VAEs, diffgeo, utils
from ._core.module import Module
from ._core.names import record
from ._core.purity import pure
from .decoders import (
    AbstractDecoder,
    AbstractDeterministicDecoder,
    AbstractGaussianDecoder,
    AbstractGaussianLinearDecoder,
    AbstractGaussianLogDecoder,
    AbstractVariationalDecoder,
    BernoulliDecoder,
    CategoricalDecoder,
    Decoder,
    JointGaussianDecoder,
    JointGaussianLogDecoder,
    SimpleGaussianDecoder,
    SplitGaussianDecoder,
    SplitGaussianLogDecoder,
    decoder_loglikelihood,
)
from .encoders import (
    AbstractDeterministicEncoder,
    AbstractEncoder,
    AbstractGaussianEncoder,
    AbstractGaussianLinearEncoder,
    AbstractGaussianLogEncoder,
    AbstractVariationalEncoder,
    Encoder,
    JointGaussianEncoder,
    JointGaussianLogEncoder,
    encoder_kl,
    encoder_logposterior,
    spherical_logprior,
)
from .InfoMaxVAEs import InfoMaxVAE
from .layers import ActivationOverDims, Flatten, Reshape
from .training import (
    AbstractAutoEncoder,
    AbstractDeterministicAutoEncoder,
    AbstractModel,
    AbstractVariationalAutoEncoder,
    train_,
)
from .VAEs import VAE, AbstractVAEVariant

__all__ = [
    "VAE", "AEs", "AbstractAutoEncoder", "AbstractDecoder", "AbstractDeterministicAutoEncoder",
    "AbstractDeterministicDecoder", "AbstractDeterministicEncoder", "AbstractEncoder",
    "AbstractGaussianDecoder", "AbstractGaussianEncoder", "AbstractGaussianLinearDecoder",
    "AbstractGaussianLinearEncoder", "AbstractGaussianLogDecoder", "AbstractGaussianLogEncoder",
    "AbstractModel", "AbstractVAEVariant", "AbstractVariationalAutoEncoder", "AbstractVariationalDecoder",
    "AbstractVariationalEncoder", "ActivationOverDims", "BernoulliDecoder", "CategoricalDecoder", "Decoder",
    "Encoder", "Flatten", "Flux", "HVAEs", "InfoMaxVAE", "InfoMaxVAEs", "JointGaussianDecoder",
    "JointGaussianEncoder", "JointGaussianLogDecoder", "JointGaussianLogEncoder", "MMDVAEs", "Module",
    "RHVAEs", "Random", "Reshape", "SimpleGaussianDecoder", "SplitGaussianDecoder", "SplitGaussianLogDecoder",
    "VAEs", "decoder_loglikelihood", "diffgeo", "encoder_kl", "encoder_logposterior", "pure", "record",
    "spherical_logprior", "train_", "utils",
]  # fmt: skip
