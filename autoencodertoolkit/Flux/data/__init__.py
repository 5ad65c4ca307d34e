"""What Flux takes from MLUtils.jl and OneHotArrays.jl."""
