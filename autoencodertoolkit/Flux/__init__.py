"""The parts of Flux 0.14 that autoencoder scripts use, with Julia's shapes and numbers."""

from typing import TYPE_CHECKING

from .._core.compilation.padding import SAMPLEWISE
from .._core.inputs.absent import explaining
from .._core.mutation.ties import transpose
from . import Losses, Optimisers, Train
from .data.arrays import batched_vec, chunk, rand_like, randn_like
from .data.observations import DataLoader, getobs, numobs, shuffleobs, splitobs
from .data.onehot import onecold, onehot, onehotbatch
from .devices import cpu, f32, f64, gpu
from .gradients import gradient, withgradient
from .layers.activations import (
    ELEMENTWISE,
    celu,
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    hardtanh,
    identity,
    leakyrelu,
    lisht,
    logcosh,
    logsigmoid,
    logsoftmax,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    sigmoid_fast,
    softmax,
    softplus,
    softshrink,
    softsign,
    swish,
    tanh,
    tanh_fast,
    tanhshrink,
    trelu,
)
from .layers.containers import Chain, Parallel, SkipConnection, flatten, hcat, vcat
from .layers.convolution import Conv, ConvTranspose, SamePad
from .layers.dense import Dense, Scale
from .layers.dropout import AlphaDropout, Dropout, dropout
from .layers.initialisers import (
    glorot_normal,
    glorot_uniform,
    kaiming_normal,
    kaiming_uniform,
    ones32,
    orthogonal,
    rand32,
    randn32,
    sparse_init,
    truncated_normal,
    zeros32,
)
from .layers.normalisation import BatchNorm, LayerNorm, normalise, testmode_, trainmode_
from .layers.resampling import (
    AdaptiveMaxPool,
    AdaptiveMeanPool,
    GlobalMaxPool,
    GlobalMeanPool,
    MaxPool,
    MeanPool,
    Upsample,
)
from .loading import loadmodel_, state
from .Losses import (
    binarycrossentropy,
    crossentropy,
    huber_loss,
    kldivergence,
    logitbinarycrossentropy,
    logitcrossentropy,
    mae,
    mse,
    msle,
)
from .Optimisers.rules import (
    AccumGrad,
    AdaBelief,
    AdaDelta,
    AdaGrad,
    Adam,
    AdaMax,
    AdamW,
    AMSGrad,
    ClipGrad,
    ClipNorm,
    Descent,
    Lion,
    Momentum,
    NAdam,
    Nesterov,
    OAdam,
    OptimiserChain,
    RAdam,
    RMSProp,
    Rprop,
    SignDecay,
    WeightDecay,
)
from .parameters import destructure, fmap, trainables
from .Train import adjust_, freeze_, setup, thaw_, update_

σ = sigmoid
SAMPLEWISE.update(ELEMENTWISE.values(), [softmax, logsoftmax, flatten, vcat])

__all__ = [
    "AMSGrad", "AccumGrad", "AdaBelief", "AdaDelta", "AdaGrad", "AdaMax", "Adam", "AdamW", "AdaptiveMaxPool",
    "AdaptiveMeanPool", "AlphaDropout", "BatchNorm", "Chain", "ClipGrad", "ClipNorm", "Conv", "ConvTranspose",
    "DataLoader", "Dense", "Descent", "Dropout", "GlobalMaxPool", "GlobalMeanPool", "LayerNorm", "Lion",
    "Losses", "MaxPool", "MeanPool", "Momentum", "NAdam", "Nesterov", "OAdam", "OptimiserChain", "Optimisers",
    "Parallel", "RAdam", "RMSProp", "Rprop", "SamePad", "Scale", "SignDecay", "SkipConnection", "Train",
    "Upsample", "WeightDecay", "adjust_", "batched_vec", "binarycrossentropy", "celu", "chunk", "cpu",
    "crossentropy", "destructure", "dropout", "elu", "f32", "f64", "flatten", "fmap", "freeze_", "gelu",
    "getobs", "glorot_normal", "glorot_uniform", "gpu", "gradient", "hardsigmoid", "hardswish", "hardtanh",
    "hcat", "huber_loss", "identity", "kaiming_normal", "kaiming_uniform", "kldivergence", "leakyrelu", "lisht",
    "loadmodel_", "logcosh", "logitbinarycrossentropy", "logitcrossentropy", "logsigmoid", "logsoftmax", "mae",
    "mish", "mse", "msle", "normalise", "numobs", "onecold", "onehot", "onehotbatch", "ones32", "orthogonal",
    "rand32", "rand_like", "randn32", "randn_like", "relu", "relu6", "selu", "setup", "shuffleobs", "sigmoid",
    "sigmoid_fast", "softmax", "softplus", "softshrink", "softsign", "sparse_init", "splitobs", "state",
    "swish", "tanh", "tanh_fast", "tanhshrink", "testmode_", "thaw_", "trainables", "trainmode_", "transpose",
    "trelu",
    "truncated_normal", "update_", "vcat", "withgradient", "zeros32",
]  # fmt: skip

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = explaining(__name__)
