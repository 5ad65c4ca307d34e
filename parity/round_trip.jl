# Julia's half of round_trip.py, which runs it as: julia round_trip.jl FOLDER CASE...

import AutoEncoderToolkit as AET
import Flux, JLD2, LinearAlgebra, Random, StatsBase
using AutoEncoderToolkit: AEs, VAEs, MMDVAEs, InfoMaxVAEs, HVAEs, RHVAEs, utils, diffgeo
using Dates, SparseArrays, Test
using Flux: Chain, Dense, Optimisers, sigmoid, softplus

const NG = diffgeo.NeuralGeodesics
const FOLDER, SIZES = ARGS[1], (5, 2, [6], Function[tanh])

# The momentum sampler, repaired as in record.jl.
root(precision) = Matrix(LinearAlgebra.cholesky(LinearAlgebra.Symmetric(inv(precision))).L)
utils._sample_MvNormalCanon(::Type, P::AbstractArray{<:Number,3}) =
    Flux.batched_vec(stack(root, eachslice(P; dims=3)), randn(Float32, size(P, 1), size(P, 3)))

ae() = AET.Encoder(SIZES..., identity) * AET.Decoder(SIZES..., identity)
vae(decoder=AET.SimpleGaussianDecoder, output=identity) =
    AET.JointGaussianLogEncoder(SIZES..., identity) * decoder(SIZES..., output)
two_chains(decoder, last) =
    AET.JointGaussianLogEncoder(SIZES..., identity) * decoder(5, 2, [5], Function[identity], [5], Function[last])
rhvae() = RHVAEs.RHVAE(vae(), RHVAEs.MetricChain(SIZES..., identity), rand(Float32, 5, 4), 0.8f0, 0.01f0)

function dense_layers()
    shared = Dense(4 => 4, tanh)
    encoder = Chain(
        Dense(5 => 4; bias=false), Flux.BatchNorm(4, tanh), Flux.Dropout(0.2), Flux.LayerNorm(4, tanh), shared, shared,
        Flux.SkipConnection(Flux.Scale(4, tanh), +), Flux.BatchNorm(4; affine=false, track_stats=false),
        Flux.AlphaDropout(0.1),
    )
    branches = Flux.Parallel(vcat; left=Dense(4 => 2), right=Chain(Dense(4 => 3), Flux.softmax))
    AET.Encoder(encoder) * AET.Decoder(Chain(; norm=Flux.LayerNorm(4, tanh; affine=false), branches))
end

function image_layers()
    encoder = Chain(
        Flux.Conv((3, 3), 1 => 2, tanh; pad=1), Flux.MaxPool((2, 2)), Flux.Upsample(:bilinear; scale=2),
        Flux.Conv((3, 2), 2 => 4; stride=(1, 2), pad=Flux.SamePad(), groups=2, bias=false), Flux.MeanPool((2, 1)),
        Flux.Dropout(0.1; dims=3),
        Flux.Parallel(+, Flux.GlobalMaxPool(), Flux.GlobalMeanPool(), Flux.AdaptiveMaxPool((1, 1)),
            Flux.AdaptiveMeanPool((1, 1))),
        AET.Flatten(),
    )
    decoder = Chain(
        Dense(4 => 8), AET.Reshape(2, 2, 2, :), Flux.ConvTranspose((3, 3), 2 => 1; stride=2, pad=1, outpad=1),
        Flux.Upsample(2), AET.ActivationOverDims(Flux.softmax, 1),
    )
    AET.Encoder(encoder) * AET.Decoder(decoder)
end

function tied_layers()
    down, square = Dense(5 => 2, tanh), Dense(2 => 2, tanh)
    decoder = Chain(Dense(square.weight, square.bias), Dense(transpose(down.weight)))
    AET.Encoder(Chain(down, square, deepcopy(square))) * AET.Decoder(decoder)
end

const MODELS = Dict(
    "dense layers" => dense_layers,
    "image layers" => image_layers,
    "tied layers" => tied_layers,
    "VAE" => vae,
    "Bernoulli" => () -> vae(AET.BernoulliDecoder, sigmoid),
    "Categorical" => () -> vae(AET.CategoricalDecoder, Flux.softmax),
    "JointGaussianLog" => () -> vae(AET.JointGaussianLogDecoder),
    "JointGaussian" => () -> vae(AET.JointGaussianDecoder, Function[identity, softplus]),
    "SplitGaussianLog" => () -> two_chains(AET.SplitGaussianLogDecoder, identity),
    "SplitGaussian" => () -> two_chains(AET.SplitGaussianDecoder, softplus),
    "MMDVAE" => () -> MMDVAEs.MMDVAE(vae()),
    "InfoMaxVAE" => () -> InfoMaxVAEs.InfoMaxVAE(vae(), InfoMaxVAEs.MutualInfoChain(SIZES..., identity)),
    "HVAE" => () -> HVAEs.HVAE(vae()),
    "RHVAE" => rhvae,
    "NeuralGeodesic" => () -> NG.NeuralGeodesic(Chain(Dense(1 => 4, tanh), Dense(4 => 2)), Float32[0, 0], Float32[1, 2]),
)
const RULES = Dict(
    "AccumGrad" => Optimisers.OptimiserChain(Optimisers.AccumGrad(2), Optimisers.Adam()),
    "OptimiserChain" => Optimisers.OptimiserChain(Optimisers.ClipNorm(0.1), Optimisers.AdamW()),
    "centred RMSProp" => Optimisers.RMSProp(; centred=true),
    "image layers" => Optimisers.Momentum(),
    "NeuralGeodesic" => Optimisers.Momentum(),
    "Descent" => Optimisers.Descent(0.1),
    "Rprop" => Optimisers.Rprop(1e-3, (0.5, 1.2), (1e-6, 50.0)),
)
rule(case) = get(() -> haskey(MODELS, case) ? Optimisers.Adam() : getfield(Optimisers, Symbol(case))(), RULES, case)

step!(model, x, opt) = parentmodule(typeof(model)).train!(model, x, opt)
function step!(curve::NG.NeuralGeodesic, _, opt)
    model = rhvae()
    RHVAEs.update_metric!(model)  # Python's follows its networks from the start.
    NG.train!(curve, model, collect(range(0.0f0, 1.0f0, 8)), opt)
end

"Loads a file, about which JLD2 must have no warning."
load(name) = @test_logs JLD2.load(joinpath(FOLDER, "$name.jld2"))
same(a, b) = typeof(a) == typeof(b) && isequal(a, b)

"A state cannot tell which layer without any data it outlines, so all such parts count as equal."
filled(x) = x
filled(x::Union{Tuple,NamedTuple}) = (parts = map(filled, x); all(part -> part === (), parts) ? () : parts)

function finish(case)
    saved, fresh = load(case), get(MODELS, case, ae)()
    model, opt = saved["model"], saved["opt"]
    @test typeof(model) == typeof(fresh)
    @test same(filled(saved["model_state"]), filled(Flux.state(model)))
    @test typeof(filled(opt)) == typeof(filled(Flux.setup(rule(case), fresh)))
    @test Flux.trainables(Flux.loadmodel!(fresh, saved["model_state"])) == Flux.trainables(model)
    Random.seed!(3)
    foreach(_ -> step!(model, saved["x"], opt), 1:3)
    JLD2.jldsave(joinpath(FOLDER, "$case back.jld2"); model, opt)
end

function check_values()
    saved = load("values")
    grid = saved["grid"]
    expected = Dict(
        "numbers" => (1, 2.5, true, 3.0f0, 0x04, 1.0 + 2.0im, big(2)^70, 1 // 3, 5.0f0),
        "text" => ["β-run", ""],
        "blank" => "",
        "nothing" => nothing,
        "arrays" => (grid, zeros(0, 3), [true, false], ComplexF32[im], ["a" "b"], [0x61]),
        "lists" => ([0.5, 0.25], [1, "a", nothing], [], [ones(1), ones(2)], [nothing, nothing], [(1, 2.5)]),
        "long" => (ntuple(identity, 12), ntuple(_ -> nothing, 11)),
        "named" => (K=10, mu=ones(1), sigma=ones(1), empty=(), inner=(a=nothing,)),
        "dicts" => (Dict("a" => 1, "b" => 2), Dict{Any,Any}("a" => 1, 2 => nothing), Dict(), Dict((1, 2) => nothing),
            Set([1, 2]), Set()),
        "ranges" => (1:4, 9:-2:3, 0:-1),
        "dates" => (Date(2024, 2, 29), DateTime(2024, 2, 29, 1, 2, 3, 4)),
        "sparse" => sparse([0 1.0; 2 0]),
        "run/large" => reshape(collect(Float32, 0:1_999_999), 1000, 2000),
    )
    @testset "$name" for (name, value) in expected
        @test same(saved[name], value)
    end
    for (transform, output) in saved["transforms"]
        @test StatsBase.transform(transform, grid) ≈ output
    end
    @testset "$name" for (name, (layer, output)) in saved["activations"]
        @test layer(grid) ≈ output
    end
    encoder, state, σ = saved["linear encoder"]
    fresh = Flux.loadmodel!(AET.JointGaussianEncoder(3, SIZES[2:end]..., Function[identity, softplus]), state)
    @test typeof(encoder) == typeof(fresh) && encoder(grid).σ == fresh(grid).σ ≈ σ
    @test saved["deep"](grid) == grid
    @test saved["exact"]["models"] isa Vector{<:HVAEs.HVAE}
    @test saved["foreign"] isa NamedTuple{(:encoder, :decoder, :prior)}
    JLD2.save(joinpath(FOLDER, "values back.jld2"), saved)
    @test_logs JLD2.jldopen(file -> file["appended"] = (1, "a"), joinpath(FOLDER, "values.jld2"), "a+")
end

@testset "Files from Python" begin
    @testset "$case" for case in ARGS[2:end]
        finish(case)
    end
    @testset "values" check_values()
end
