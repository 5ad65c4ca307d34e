"""The tables, labelled arrays, structs and closures that `structs.jl` saved, against Julia's own account of them."""

import datetime
import json
import sys
from collections import OrderedDict
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray

from autoencodertoolkit import JLD2, Flux, StatsBase
from parity.test_files import agree, output

FOLDER = Path(__file__).parent / "recordings" / "structs"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ENTRIES = [(file, key) for file, entries in EXPECTED.items() for key in entries]
DTYPES = {"Int64": "int64", "Float32": "float32", "Float64": "float64", "Bool": "bool"}
DTYPES |= {f"Union{{Missing, {name}}}": name.replace("Bool", "boolean") for name in DTYPES}
FIELDS = {"μ": "mu", "σ": "sigma", "logσ": "logsigma"}


def array(want):
    return np.reshape(want["data"], want["shape"], order="F")


def check(got, want):
    """Follows the recording, whose form says what `got` must be."""
    match want:
        case {"names": names, "eltypes": eltypes, "columns": columns}:
            assert isinstance(got, pd.DataFrame) and list(got.columns) == names
            assert got.index.equals(pd.RangeIndex(len(got)))
            for name, eltype in zip(names, eltypes, strict=True):
                assert str(got[name].dtype) == DTYPES.get(eltype) or eltype not in DTYPES
                check([None if pd.isna(value) else value for value in got[name]], columns[name])
        case {"layers": layers, "dims": dims, "lookups": lookups}:
            ours = got.data_vars if isinstance(got, xarray.Dataset) else got.layers
            if isinstance(got, xarray.Dataset):  # where a dimension cannot have the name of a layer
                dims = [f"{dim}_dim" if dim in layers else dim for dim in dims]
                layers = {
                    name: layer | {"dims": [f"{dim}_dim" if dim in layers else dim for dim in layer["dims"]]}
                    for name, layer in layers.items()
                }
            assert (list(ours), set(got.dims)) == (list(layers), set(dims))
            check([lookup(got, dim) for dim in dims], lookups)
            check(list(ours.values()), list(layers.values()))
        case {"dims": dims, "lookups": lookups, "name": name}:
            assert (list(got.dims), got.name or "") == (dims, name)
            check([lookup(got, dim) for dim in dims], lookups)
            check(got.data, {"shape": want["shape"], "data": want["data"]})
        case {"shape": shape, "data": data} if isinstance(got, list):
            assert [len(got)] == shape
            check(got, data)
        case {"shape": shape, "data": data}:
            dense = got.toarray() if scipy.sparse.issparse(got) else np.asarray(got)
            assert (list(dense.shape), dense.ravel("F").tolist()) == (shape, data)
        case {"keys": keys, "values": values}:
            assert isinstance(got, OrderedDict) and list(got) == keys
            check(list(got.values()), values)
        case {"closure": name, "captured": captured}:
            assert (got.name, list(got.captured)) == (f"Main.{name}", list(captured))
            check(list(got.captured.values()), list(captured.values()))
        case {"type": name, "fields": fields}:
            assert type(got).__name__ == name
            check([getattr(got, FIELDS.get(field, field)) for field in fields], list(fields.values()))
        case list():
            for pair in zip(got, want, strict=True):
                check(*pair)
        case str() if isinstance(got, datetime.date):
            assert got == type(got).fromisoformat(want)
        case str() if callable(got):
            assert got is getattr(Flux, want)
        case _:
            assert got == want


def lookup(labelled, dim):
    if isinstance(labelled, tuple):
        return labelled.lookups[labelled.dims.index(dim)]
    return labelled.coords[dim].values if dim in labelled.coords else None


@pytest.mark.parametrize(("file", "key"), ENTRIES)
def test_entry(file, key):
    check(JLD2.load(FOLDER / file, key), EXPECTED[file][key])


@pytest.mark.parametrize("key", EXPECTED["labelled.jld2"])
def test_labelled_arrays_are_xarrays_or_else_records(key, monkeypatch):
    assert isinstance(JLD2.load(FOLDER / "labelled.jld2", key), xarray.DataArray | xarray.Dataset)
    monkeypatch.setitem(sys.modules, "xarray", None)
    got = JLD2.load(FOLDER / "labelled.jld2", key)
    assert got.julia_type in ("DimensionalData.DimArray", "DimensionalData.DimStack")
    check(got, EXPECTED["labelled.jld2"][key])


def test_a_slice_remembers_where_it_was_taken():
    assert JLD2.load(FOLDER / "labelled.jld2", "slice").lineage == 2


@pytest.mark.parametrize("key", ["zscore", "unitrange"])
def test_transform(key):
    transform, want = JLD2.load(FOLDER / "structs.jld2", key), EXPECTED["structs.jld2"][key]
    agree(StatsBase.transform(transform, array(want["input"])), array(want["output"]))


@pytest.mark.parametrize("key", ["vae", "vae_square", "vae_scale"])
def test_closures_are_supplied_by_name(key):
    want = EXPECTED["closure.jld2"][key]
    with pytest.raises(JLD2.JLD2Error, match=r'\A[^\n]*Main\.#\d#\d[^\n]*functions=\{"Main\.#[^\n]*\Z'):
        output(JLD2.load(FOLDER / "closure.jld2", key), array(want["input"]))
    model = JLD2.load(FOLDER / "closure.jld2", key, functions={"Main.#1#2": lambda x: x**2, "#3#4": lambda x, k: k * x})
    agree(output(model, array(want["input"])), array(want["output"]))


def test_a_users_layer_gives_its_weights():
    saved, want = JLD2.load(FOLDER / "closure.jld2", "custom"), EXPECTED["closure.jld2"]["custom"]
    x, y = array(want["input"]), array(want["output"])
    agree(saved.decoder(saved.encoder(x)), y)
    parts = {name: jax.tree.map(jax.numpy.zeros_like, chain) for name, chain in saved._asdict().items()}
    Flux.loadmodel_(parts, saved)
    agree(parts["decoder"](parts["encoder"](x)), y)
    functions = {"TwoChains": lambda x, encoder, decoder: decoder(encoder(x))}
    agree(JLD2.load(FOLDER / "closure.jld2", "custom", functions=functions)(x), y)


@pytest.mark.parametrize("file", ["structs.jld2", "closure.jld2"])
def test_what_was_loaded_can_be_saved(file, tmp_path):
    JLD2.save(tmp_path / file, JLD2.load(FOLDER / file))
    for key, value in JLD2.load(tmp_path / file).items():
        check(OrderedDict(value) if key == "ordered" else value, EXPECTED[file][key])
