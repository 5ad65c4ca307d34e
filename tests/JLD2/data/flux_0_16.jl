# Writes flux_0_16.jld2 and rules_0_4.jld2 (Julia 1.10, Flux 0.16.1, Optimisers 0.4.8, JLD2 0.5.5).

using Flux, JLD2, Random
import Optimisers

Random.seed!(1)
model = Chain(
    Conv((2, 2), 1 => 2, tanh), MaxPool((2, 2)), Upsample(2), Flux.flatten, BatchNorm(8), Dropout(0.0),
    LayerNorm(8; eps=0.5f0), Dense(8 => 1),
)
x = rand(Float32, 3, 3, 1, 4)
opt = Flux.setup(AdamW(0.01, (0.9, 0.999), 0.1), model)
step!(model, opt) = Flux.update!(opt, model, Flux.gradient(m -> sum(abs2, m(x)), model)[1])
step!(model, opt)
next = deepcopy(model)
step!(next, deepcopy(opt))
jldsave("flux_0_16.jld2"; model, model_state=Flux.state(model), opt, x, output=model(x), next_output=next(x))

# Each rule's state after two steps, and the weights after a third.
names = filter(name -> name ∉ (:AbstractRule, :AccumGrad, :OptimiserChain, :MixedPrecision), Base.names(Optimisers))
types = filter(T -> T isa Type && T <: Optimisers.AbstractRule, getfield.(Ref(Optimisers), names))
rules = Any[T() for T in types]
push!(rules, Optimisers.OptimiserChain(Optimisers.AccumGrad(3), AdamW(0.1f0, (0.9f0, 0.99f0), 0.5f0; couple=false)))
runs = map(rules) do rule
    layer, gradient = (weight=Float32[1, -2],), (weight=Float32[0.5, 3],)
    opt = Optimisers.setup(rule, layer)
    foreach(_ -> Optimisers.update!(opt, layer, gradient), 1:2)
    string(nameof(typeof(rule))) => Any[opt, layer.weight, Optimisers.update(opt, layer, gradient)[2].weight]
end
jldopen(file -> foreach(((name, run),) -> file[name] = run, runs), "rules_0_4.jld2", "w")
