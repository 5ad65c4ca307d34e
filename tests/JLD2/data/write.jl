# Writes julia.jld2 and julia_compressed.jld2 into the working directory (Julia 1.10, JLD2 0.5.5, CodecZlib).
# JLD2 stores a struct by its name and fields, so stand-ins spare us installing Flux.

using CodecZlib, JLD2, LinearAlgebra, Random

Base.eval(Base.__toplevel__, :(module NNlib; function relu end; function σ end; function mystery end; end))
Base.eval(Base.__toplevel__, :(module Flux
    struct Chain{T}; layers::T; end
    struct Dense{F,M,B}; weight::M; bias::B; σ::F; end
    struct Parallel{F,T}; connection::F; layers::T; end
    struct MaxPool{N,M}; k::NTuple{N,Int}; pad::NTuple{M,Int}; stride::NTuple{N,Int}; end
    struct Upsample{mode,S,T}; scale::S; size::T; end
    struct GlobalMeanPool end
    struct LayerNorm{F,D,T,N}; λ::F; diag::D; ϵ::T; size::NTuple{N,Int}; affine::Bool; end
    struct Scale{F,A,B}; scale::A; bias::B; σ::F; end
    function flatten end
end))
Base.eval(Base.__toplevel__, :(module Optimisers
    mutable struct Leaf{R,S}; rule::R; state::S; frozen::Bool; end
    struct OptimiserChain{O}; opts::O; end
    struct ClipGrad; delta::Float64; end
    struct Momentum; eta::Float64; rho::Float64; end
end))
for (_, m) in Base.loaded_modules
    nameof(m) in (:NNlib, :Flux, :Optimisers) && @eval const $(nameof(m)) = $m
end

struct Mine; x::Int; end
matrix = Float32[1 2 3; 4 5 6]
square = Flux.Dense(Float32[1 2; 3 4], Float32[0, 0], identity)
rule = Optimisers.OptimiserChain((Optimisers.ClipGrad(1.0), Optimisers.Momentum(0.5, 0.5)))
leaves = (
    weight=Optimisers.Leaf(rule, (nothing, ones(Float32, 2, 2)), false),
    bias=Optimisers.Leaf(rule, (nothing, ones(Float32, 2)), true),
    σ=(),
)
cycle = Any[1]
push!(cycle, cycle)

jldopen("julia.jld2", "w") do file
    session = JLD2.JLDWriteSession()
    for (key, value) in [
        "a/b/c" => 1, "a/d" => 2.5, "blank" => "", "blanks" => ["", "x"], "letter" => 'β',
        "bits" => reshape(1:70, 7, 10) .% 3 .== 0, "bools" => [true, false], "no_rows" => zeros(Float32, 0, 3),
        "no_axes" => fill(2.0), "complex" => [1 + 2.0im], "big" => -big(2)^70, "half" => Float16[1.5],
        "stepped" => 9:-2:2, "floats" => 0:0.1:0.3, "linear" => LinRange(0, 1, 3), "upto" => Base.OneTo(2),
        "adjoint" => matrix', "row" => transpose([1, 2]), "view" => view(matrix, :, [3, 1]),
        "view_row" => view(matrix, 2, 2:3), "view_flat" => view(matrix, 2:3), "reshaped" => reshape(1:6, 2, 3),
        "permuted" => PermutedDimsArray(matrix, (2, 1)), "diagonal" => Diagonal([1, 2]),
        "gaps" => [1.5, missing], "nothings" => [nothing, nothing], "anything" => Any[1, "a", (2, :b)],
        "long" => ntuple(identity, 12), "ghosts" => (a=nothing, b=(), c=(d=(), e=nothing)),
        "records" => [(a=1, b="x"), (a=2, b="y")], "words" => ["a" "b"; "c" "d"], "set" => Set([1]),
        "nested" => Dict(1 => Dict("k" => [1.0]), 2 => nothing), "no_keys" => Dict{String,Any}(),
        "square" => square, "shared" => Flux.Chain((square, square)), "listed" => Flux.Chain([square, NNlib.relu]),
        "shared_opt" => (layers=(leaves, leaves),),
        "hollow" => Flux.Dense(zeros(Float32, 0, 3), Float32[], NNlib.σ),
        "branches" => Flux.Parallel(vcat, (left=square, right=NNlib.relu)),
        "stateless" => Flux.Chain((Flux.GlobalMeanPool(), Flux.flatten)),
        "pooling" => Flux.Chain((
            Flux.Upsample{:nearest,Int,Nothing}(2, nothing), Flux.MaxPool((2, 2), (0, 0, 0, 0), (2, 2)),
        )),
        "normed" => Flux.LayerNorm(identity, Flux.Scale(Float32[2, 2], Float32[1, 1], identity), 1f-5, (2,), true),
        "mine" => Mine(1), "mystery" => Flux.Dense(matrix, false, NNlib.mystery), "cycle" => cycle,
        "endless" => 1:10^15, "unset" => Vector{Any}(undef, 1),
    ]
        write(file, key, value, session)
    end
end
jldsave("julia_compressed.jld2", true; square, cube=reshape(collect(1:6000), 10, 20, 30), pairs=[(1, 2.5)], bools=[true])
