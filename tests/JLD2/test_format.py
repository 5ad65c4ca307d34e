"""What Julia finds in a file of ours, checked without Julia against the files that Julia wrote."""

from concurrent.futures import ThreadPoolExecutor

import h5py
import jax
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2, Flux
from autoencodertoolkit.JLD2 import _julia
from autoencodertoolkit.JLD2._format import Struct, Type, short_name
from autoencodertoolkit.JLD2._hdf5.checksums import lookup3
from autoencodertoolkit.JLD2._hdf5.parsing import File
from autoencodertoolkit.JLD2._reader import Reader
from tests.JLD2.helpers import DATA, RECORDED, assert_same, families, tied


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.jld2"


class WithoutNotes(File):
    """Ignores the attributes that Julia ignores."""

    def node(self, address):
        node = super().node(address)
        node.attributes = {name: value for name, value in node.attributes.items() if name not in ("type", "python")}
        return node


def in_julia(path, key):
    """An entry's types and fields, whichever of JLD2's equivalent ways they are stored in."""
    with open(path, "rb") as stream, ThreadPoolExecutor(1) as pool:
        reader = Reader(WithoutNotes(stream, pool))
        return plain(reader.entry(*next(reader.entries(key))))


def plain(stored):
    if isinstance(stored, Type):
        if short_name(stored) == "Core.Tuple":
            return "Tuple", *map(plain, _julia._element_types(stored))
        return stored.name, *map(plain, stored.parameters)
    if isinstance(stored, Struct):
        is_tuple = short_name(stored.type) in ("Core.Tuple", "Core.NamedTuple")
        fields = _julia.fields_of(stored) if is_tuple else stored.fields
        return plain(stored.type), {name: plain(field) for name, field in fields.items()}
    if isinstance(stored, np.ndarray):
        return stored.shape, stored.dtype, list(map(plain, stored.flat)) if stored.dtype == object else stored.tobytes()
    return type(stored), stored


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({file.stem for file in RECORDED.glob("*.jld2")} - {"values"}))
def test_models_states_and_optimisers_are_as_julia_writes_them(path, name):
    with jax.enable_x64(name == "ae_float64"):
        saved = JLD2.load(source := RECORDED / f"{name}.jld2")
        JLD2.save(path, saved | {"model_state": Flux.state(saved["model"])})
    for key in saved:
        assert in_julia(path, key) == in_julia(source, key), key


@pytest.mark.parametrize(
    "key",
    ["blank", "blanks", "bools", "no_rows", "complex", "big", "half", "nothings", "long", "ghosts", "records", "set"],
)
def test_plain_values_are_as_julia_writes_them(path, key):
    JLD2.save(path, key, JLD2.load(DATA / "julia.jld2", key))
    assert in_julia(path, key) == in_julia(DATA / "julia.jld2", key)


def test_a_users_record_keeps_its_names(path):
    JLD2.jldsave(path, moments=AET.record(mu=1.0, sigma=2.0), window=AET.record(k=(2,), pad=(0,), stride=(1,)))
    assert list(in_julia(path, "moments")[1]) == ["mu", "sigma"]
    assert list(in_julia(path, "window")[1]) == ["k", "pad", "stride"]


def test_jaxs_activations_become_nnlibs(path):
    JLD2.jldsave(path, model=(model := Flux.Chain(Flux.Dense(1, 1, jax.nn.sigmoid), jax.nn.silu)))
    [(_, dense, function)] = in_julia(path, "model")[0][1:]
    assert (dense[1], function) == (("NNlib.#σ",), ("NNlib.#swish",))
    assert_same(JLD2.load(path, "model"), model)


def test_a_model_without_a_julia_type_is_a_named_tuple(path):
    model = families()["infomaxvae"]
    model.mi = AET.InfoMaxVAEs.MutualInfoChain(Flux.Scale(3), model.mi.latent, model.mi.mlp)
    JLD2.jldsave(path, model=model)
    (name, *_), fields = in_julia(path, "model")
    assert [name, *(field[0][0] for field in fields.values())] == [
        "Core.NamedTuple", "AutoEncoderToolkit.VAEs.VAE", "Core.NamedTuple",
    ]  # fmt: skip
    assert_same(JLD2.load(path, "model"), model)


def test_exact_dynamics_travel_beside_the_struct(path):
    JLD2.jldsave(path, model=families()["hvae"])
    assert list(in_julia(path, "model")[1]) == ["vae"]
    assert list(JLD2.load(path)) == ["model"]
    back = JLD2.load(DATA / "through_julia.jld2")
    assert {name: model.exact_dynamics for name, model in back["models"].items()} == {"exact": True, "julias": False}


def test_ties_travel_both_ways(path):
    JLD2.jldsave(path, tied=tied())
    assert in_julia(path, "tied") == in_julia(DATA / "through_julia.jld2", "tied")
    for source in path, DATA / "through_julia.jld2":
        model = JLD2.load(source, "tied")
        model[0].weight = [[5, 6], [7, 8]]
        assert [layer.weight[0].tolist() for layer in model] == [[5, 6], [5, 6], [5, 7], [1, 2]]


def test_a_vae_is_julias_unless_it_has_a_prior(path):
    plain = families()["vae"]
    own = AET.VAE(plain.encoder, plain.decoder, prior=AET.priors.Normal(np.zeros(2), np.ones(2)))
    JLD2.jldsave(path, plain=plain, own=AET.HVAEs.HVAE(own))
    assert in_julia(path, "plain")[0][0] == "AutoEncoderToolkit.VAEs.VAE"
    (name, *_), fields = in_julia(path, "own")
    assert (name, list(fields["vae"][1])) == ("Core.NamedTuple", ["encoder", "decoder", "prior"])
    assert_same(JLD2.load(path, "own"), AET.HVAEs.HVAE(own))


def test_hdf5s_own_library_reads_every_object(path):
    JLD2.save(path, families() | {"dense": Flux.Dense([[1, 2, 3], [4, 5, 6]]), "run/epoch": 3, "run/name": "β"})
    assert path.read_bytes().startswith(b"HDF5-based Julia Data Format, version 0.2.0\0")
    with h5py.File(path) as file:
        assert (file.attrs["format_version"], file["run/epoch"][()], file["run/name"].asstr()[()]) == (2, 3, "β")
        assert file[file["dense"]["weight"]][()].tolist() == [[1, 4], [2, 5], [3, 6]]
        for name, model in families().items():
            pending, size = [file[name]], 0
            while pending:
                value = pending.pop()[()]
                size += value.size if isinstance(value, np.ndarray) else 0
                if isinstance(value, np.void):
                    pending += [file[field] for field in value if isinstance(field, h5py.Reference)]
            assert size == sum(leaf.size for leaf in jax.tree.leaves(model)) - 2 * (name == "rhvae")  # its `given_for`


def test_lookup3_gives_its_authors_value():
    assert lookup3(b"Four score and seven years ago") == 0x17770551


@pytest.mark.slow
def test_no_flipped_bit_changes_a_value(path):
    entries = {"layer": Flux.Dense(2, 1, Flux.relu), "notes": {"name": "first", "losses": [0.5], "epoch": 3}}
    JLD2.save(path, entries)
    sound, errors = path.read_bytes(), 0
    places = [place for place in range(512, len(sound), 7) if any(sound[max(place - 8, 0) : place + 8])]
    for place in places:
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1 << place % 8]) + sound[place + 1 :])
        try:
            assert_same(dict(JLD2.load(path)), entries)
        except JLD2.JLD2Error:
            errors += 1
    assert errors > len(places) / 2  # The rest is padding, or is for Julia alone.


@pytest.mark.parametrize("shape", [(3, 3), (1000, 1000), (1_000_000,)])
def test_a_flipped_bit_spoils_only_its_entry(path, shape):
    array = np.ones(shape, np.float32)
    array.flat[-1] = 0.496
    JLD2.jldsave(path, array=array, other=np.zeros(shape))
    data = bytearray(path.read_bytes())
    data[data.index(np.float32(0.496).tobytes()) + 3] ^= 0x40
    path.write_bytes(data)
    saved = JLD2.load(path)
    with pytest.raises(JLD2.JLD2Error, match="does not match its checksum"):
        saved["array"]
    assert not saved["other"].any()
