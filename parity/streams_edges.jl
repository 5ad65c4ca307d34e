# More seeded cases: the sizes at which Python changes its method, mixed draws, and rarer options.
# Usage: julia streams_edges.jl SEED OUTPUT.json

include("seeded.jl")

import AutoEncoderToolkit as AET
import Distances, Flux, NearestNeighbors, StatsBase
using AutoEncoderToolkit: AEs, VAEs, utils

for T in (:UInt8, :Int32, :UInt64)
    case("rand $T", :(rand($T)), :(rand($T, 1)), :(rand($T, 5)), :(rand($T, 9, 11)))
end
case("several blocks", :(rand(Float32, 70_001, 3)), :(rand(7, 3, 6_007)), :(randn(Float32, 3, 40_001)),
    :(rand(1:7, 70_001)))
case("mixed draws", (call for n in 1:6 for call in (:(randn(Float32, $(997n))), :(rand($n)), :(randperm($(61n))), :(randn())))...)
for n in (255, 256, 511, 512, 513, 1024, 4097)
    case("orders of $n", :(randperm($n)), :(shuffle(1:$n)))
end
case("elements", :(rand([3, 5, 8])), :(rand([3, 5, 8], 2, 3)), :(StatsBase.sample([3, 5, 8, 13], (2, 2), replace=false)))
case("ordered samples", :(StatsBase.sample(1:20, 8, ordered=true)),
    (:(StatsBase.sample(1:$n, $k, replace=false, ordered=true)) for (n, k) in ((9, 1), (9, 9), (250, 5), (251, 5)))...)
case("like", :(x = rand(Float32, 3, 6)), :(Flux.randn_like(x)), :(Flux.rand_like(x)), :(Flux.randn_like(x, Float64, (2, 5))))
case("convolutions", :(Flux.Conv((3, 2), Pair(4, 6), groups=2)), :(Flux.ConvTranspose((3, 2), Pair(4, 6))))
case("dropout of images", :(Flux.dropout(rand(Float32, 5, 4, 3, 7), 0.3)),
    :(Flux.dropout(rand(Float32, 2, 2, 9, 3), 0.3, dims=(3, 4))); tol=1e-6)

for (shape, k) in (((3, 40), 25), ((4, 3, 300), 12), ((2, 1500), 64), ((5, 7000), 2), ((2, 5), 5))
    case("centroids $shape $k", :(x = quiet(randn(Float32, $(shape...)))), :(utils.centroids_kmeans(x, $k)),
        :(utils.centroids_kmedoids(x, $k)); tol=1e-5)
end
case("centroids of Float64", :(x = quiet(rand(3, 200))), :(utils.centroids_kmeans(x, 9)),
    :(utils.centroids_kmedoids(x, 9, Distances.SqEuclidean())); tol=1e-12)

let encoder = :(Flux.Chain(Flux.Dense(6, 9, Flux.tanh), Flux.Dropout(0.3), Flux.Dropout(0.5, active=false), Flux.Dropout(0.0))),
    decoder = :(AET.SimpleGaussianDecoder(Flux.Chain(Flux.Dense(2, 5), Flux.AlphaDropout(0.2), Flux.Dense(5, 6))))

    case("training VAE with Dropout",
        :(x = rand(Float32, 6, 50)),
        :(model = VAEs.VAE(AET.JointGaussianLogEncoder($encoder, Flux.Dense(9, 2), Flux.Dense(9, 2)), $decoder)),
        :(opt = quiet(Flux.setup(Flux.Adam(0.01), model))),
        :(loader = quiet(Flux.DataLoader(x, batchsize=25, shuffle=true))),
        :(epochs(5, VAEs.train!, model, loader, opt)),
        :(VAEs.loss(model, x)); tol=1e-5)
end

save()
