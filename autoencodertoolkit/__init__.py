"""AutoEncoderToolkit.jl in Python, on JAX."""

from typing import TYPE_CHECKING

from . import (
    JLD2,
    AEs,
    Flux,
    HVAEs,
    InfoMaxVAEs,
    MMDVAEs,
    Random,
    RHVAEs,
    StatsBase,
    VAEs,
    datasets,
    diffgeo,
    evaluation,
    plots,
    utils,
)
from ._core.inputs.absent import explaining
from ._core.inputs.names import record
from ._core.mutation.module import Module
from ._core.user_code.trust import pure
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
from .distributions import distribution, sample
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
from .fitting import History, fit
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
    "JLD2", "VAE", "AEs", "AbstractAutoEncoder", "AbstractDecoder", "AbstractDeterministicAutoEncoder",
    "AbstractDeterministicDecoder", "AbstractDeterministicEncoder", "AbstractEncoder",
    "AbstractGaussianDecoder", "AbstractGaussianEncoder", "AbstractGaussianLinearDecoder",
    "AbstractGaussianLinearEncoder", "AbstractGaussianLogDecoder", "AbstractGaussianLogEncoder",
    "AbstractModel", "AbstractVAEVariant", "AbstractVariationalAutoEncoder", "AbstractVariationalDecoder",
    "AbstractVariationalEncoder", "ActivationOverDims", "BernoulliDecoder", "CategoricalDecoder", "Decoder",
    "Encoder", "Flatten", "Flux", "HVAEs", "History", "InfoMaxVAE", "InfoMaxVAEs", "JointGaussianDecoder",
    "JointGaussianEncoder", "JointGaussianLogDecoder", "JointGaussianLogEncoder", "MMDVAEs", "Module",
    "RHVAEs", "Random", "Reshape", "SimpleGaussianDecoder", "SplitGaussianDecoder", "SplitGaussianLogDecoder",
    "StatsBase", "VAEs", "datasets", "decoder_loglikelihood", "diffgeo", "distribution", "encoder_kl",
    "encoder_logposterior", "evaluation", "fit", "plots", "pure", "record", "sample", "spherical_logprior",
    "train_", "utils",
]  # fmt: skip

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = explaining(__name__)
