# Runs seeded cases and encodes them as JSON, for streams.jl and streams_edges.jl. README.md describes the format.

using Random
import SHA, Unicode

const SEED = parse(Int, ARGS[1])
const CASES = String[]

# --- Encoding ---------------------------------------------------------------------------

key(name) = Unicode.normalize(string(name), :NFKC)

json(x::AbstractString) = repr(x)
json(x::Real) = isfinite(x) ? string(x) : error("not finite")  # The shortest decimal that round-trips.
json(x::Union{Vector,Tuple}) = "[" * join(map(json, x), ",") * "]"
json(x::Vector{<:Pair}) = "{" * join((json(key(k)) * ":" * json(v) for (k, v) in x), ",") * "}"

result(x::Real) = x
result(x::Union{Tuple,Vector{<:AbstractArray}}) = Any[result(item) for item in x]
result(x::NamedTuple) = ["named" => Pair[k => result(v) for (k, v) in pairs(x)]]
result(model) = ["leaves" => leaves(Flux.state(model))]
function result(x::AbstractArray{<:Real})
    flat = vec(collect(x))
    digest = bytes2hex(SHA.sha256(collect(reinterpret(UInt8, flat))))[1:16]
    data = length(flat) <= 40 ? ["data" => flat] : ["head" => flat[1:8], "tail" => flat[end-7:end], "sha256" => digest]
    return Pair["type" => string(eltype(x)), "shape" => size(x), data...]
end

"The weight arrays, by dotted path. Biases start as zeros, so they are left out."
leaves(x, path="") = endswith(path, ".weight") ? Pair[path[2:end] => result(x)] : Pair[]
leaves(x::Union{Tuple,NamedTuple}, path="") =
    Pair[leaf for (k, v) in pairs(x) for leaf in leaves(v, "$path.$(k isa Int ? k - 1 : k)")]

argument(x) = x
argument(x::Symbol) = x in (:Float32, :Float64, :UInt8, :Int32, :UInt64) ? string(x) : ["ref" => string(x)]
function argument(x::Expr)
    x.head == :. && return ["name" => chopprefix(string(x), "AET.")]
    x.head == :vect && return Any[argument(item) for item in x.args]
    x.head == :tuple && return ["tuple" => Any[argument(item) for item in x.args]]
    f, args... = x.args
    f == :(:) && return ["range" => args]
    iskeyword(a) = Meta.isexpr(a, :kw)
    call = Pair["call" => chopprefix(string(f), "AET."), "args" => Any[argument(a) for a in args if !iskeyword(a)]]
    keywords = Pair[a.args[1] => argument(a.args[2]) for a in args if iskeyword(a)]
    return isempty(keywords) ? call : push!(call, "kwargs" => keywords)
end

"Seeds, then runs and records each call. `x = call` names a value, and `quiet(call)` records no result."
function case(name, calls...; tol=0, seed=SEED)
    Random.seed!(seed)
    records = map([calls..., :(rand())]) do line
        value = Core.eval(@__MODULE__, line)
        as, call = Meta.isexpr(line, :(=)) ? (["as" => string(line.args[1])], line.args[2]) : ([], line)
        call.args[1] == :quiet && return json(Pair[argument(call.args[2])..., as...])
        return json(Pair[argument(call)..., as..., "result" => result(value)])
    end
    header = json(Pair["name" => name, "seed" => seed, "tol" => tol])
    push!(CASES, chop(header) * ",\"calls\":[\n " * join(records, ",\n ") * "]}")
end

quiet(x) = x
apply(f, args...; kwargs...) = f(args...; kwargs...)
part(x, position) = x[position+1]

"The loss of each step. InfoMax gives two for each."
epochs(n, train!, model, loader, opt; kwargs...) =
    Float32[loss for _ in 1:n for x in loader for loss in train!(model, x, opt; loss_return=true, kwargs...)]

save() = write(ARGS[2], "[\n" * join(CASES, ",\n") * "\n]\n")
