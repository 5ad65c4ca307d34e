# Writes others.jld2: values of the standard library and of small packages (Julia 1.10, JLD2 0.5.5).

using Dates, JLD2, LinearAlgebra, OrderedCollections, SparseArrays, StaticArrays

@enum Colour red green
mutable struct Node
    name::String
    parent::Union{Nothing,Node}
    children::Vector{Node}
end
struct Spellings
    μ::Int
    mu::Int
end

tree = Node("root", nothing, [])
push!(tree.children, Node("leaf", tree, []))
ordered = OrderedDict(:c => 1, :a => 2, :b => 3)
delete!(ordered, :a)
jldsave(
    "others.jld2";
    tree, ordered, colour=green, spellings=Spellings(1, 2), wide=Int128(-2)^101, precise=big"0.5", pi=π,
    time=Time(1, 2, 3, 4), period=Hour(5), ancient=Date(-44, 3, 15), static=SMatrix{2,2}(1, 2, 3, 4),
    hermitian=Hermitian([1 2im; 9 4]), lower=LowerTriangular([1 2; 3 4]), sparse=sparsevec([2], [1.5], 3),
    by_identity=IdDict(zeros(1) => 1, zeros(1) => 1), confusable=Dict(:a => 1, "a" => 1), by_vector=Dict([1, 2] => 3.0),
    types=(Float32, Vector{Int}, Union{Int,Nothing}, AbstractVector), composed=exp ∘ sum, mixed=Any[1im, 2.0im],
)
