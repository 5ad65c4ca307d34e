"""The command line on images and arrays."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2
from autoencodertoolkit.cli import arrays, main

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(x):
    np.save("x.npy", x)
    return Path("x.npy")


@pytest.mark.slow
def test_the_default_job_learns_the_digits_and_keeps_its_compiled_code(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    command = [sys.executable, "-m", "autoencodertoolkit", "--epochs", "3", "--batchsize", "479", "--model", "ae"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "1437 training and 360 test samples of 8x8 pixels" in done.stdout and not done.stderr
    first, _, last = JLD2.load("results/ae.jld2", "val_loss")
    assert last < first and f"test loss {last:.5g}" in done.stdout
    assert Path("results/overview.png").read_bytes().startswith(b"\x89PNG")
    assert (kept := set(Path("autoencodertoolkit/compiled").glob("*-cache")))
    subprocess.run([*command, "--seed", "1", "--rate", "0.01"], check=True)
    assert set(Path("autoencodertoolkit/compiled").glob("*-cache")) == kept


@pytest.mark.slow
def test_a_table_in_any_units_is_learnt():
    table = RNG.normal(size=(40, 1)) * [1e4, -1e-3, 5, 0] + [1e6, 0, -7, 3]
    options = "--samples first --epochs 40 --batchsize 8 --hidden 8 --rate 0.01 --out a/b"
    main(["--data", str(saved(table)), *options.split()])
    for family in ("ae", "vae"):
        file = JLD2.load(f"a/b/{family}.jld2")
        assert type(file["model"]).__name__.lower() == family
        assert np.mean(file["train_loss"][-5:]) < np.mean(file["train_loss"][:2]), family
    file = JLD2.load("a/b/ae.jld2")
    assert AET.AEs.mse_loss(file["model"], (table.T - file["shift"]) / file["scale"]) < 0.1


@pytest.mark.parametrize(
    ("axes", "samples"),
    [((3, 1, 0, 2), "first"), ((3, 2, 1, 0), "first"), ((0, 1, 2, 3), "last"), ((0, 1, 2, 3), None)],
)
def test_images_arrive_upright_from_each_layout(axes, samples):
    images = np.tile(RNG.integers(256, size=(5, 4, 3, 1), dtype=np.uint8), 10)
    problem = arrays.read(saved(images.transpose(axes)), samples)
    assert problem.shape == (5, 4, 3) and problem.train.shape == (60, 8) and problem.test.shape == (60, 2)
    np.testing.assert_allclose(problem.test[:, 0] * 255, images[..., 0].ravel(order="F"), rtol=1e-6)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, int, np.float16, ">f8"])
def test_images_of_any_type_span_the_unit_range(dtype):
    problem = arrays.read(saved((np.arange(120).reshape(10, 3, 4) % 3 * 8).astype(dtype)), "first")
    assert problem.shape == (4, 3) and problem.train.itemsize <= 4
    assert (problem.train.min(), problem.train.max()) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model gan", "invalid choice"),
        ("--epochs 0", "at least 1"),
        ("--hidden 8 2.5", "whole number"),
        ("--seed -1", "at least 0"),
        ("--rate nan", "positive number"),
        ("--rate 10^-3", "invalid rate"),
        ("--samples first", "--samples needs --data"),
        ("--data missing.npy", "missing.npy"),
        ("--data .", "train-images-idx3-ubyte"),
        ("--label digit", "--label needs --data to be a table"),
        ("--out table.csv", "table.csv"),
    ],
)
def test_a_bad_command_line_gets_a_short_error(arguments, message, capsys):
    Path("table.csv").write_text("1,2,3\n4,5,6\n")
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert stop.value.code and message in capsys.readouterr().err.splitlines()[-1]
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones((50, 3)), "--samples first or last"),
        (np.ones(50), "an axis of features"),
        (np.ones((2, 3)), "at least 5 samples"),
        (np.ones((0, 9)), "an axis of features"),
        (np.full((2, 9), np.nan), "18 entries that are NaN or Inf"),
        (np.full((2, 9), "a"), "real numbers"),
        (np.full((2, 9), None), "a .npy file of numbers"),
        (np.ones(9, [("a", float), ("b", float)]), "real numbers"),
    ],
)
def test_a_bad_array_gets_a_short_error(x, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--data", str(saved(x))])
    assert stop.value.code == 1 and message in capsys.readouterr().err


@pytest.mark.slow
def test_earlier_files_move_to_numbered_folders():
    models = []
    for seed in range(3):
        main(f"--data {saved(RNG.random((3, 10)) < 0.5)} --samples last --model ae --epochs 1 --seed {seed}".split())
        models.append(Path("results/ae.jld2").read_bytes())
    assert [Path("results", folder, "ae.jld2").read_bytes() for folder in ("1", "2", ".")] == models
    assert Path("results/2/overview.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data x.npy", "--samples first or last"),
        ("--data x.npy --samples last --hidden 100000 100000", "at most 268,435,456 weights"),
        ("--data x.npy --samples last --model ae --epochs 1 --rate 1e30", "not finite"),
        ("--data cut.npy --samples last", "a .npy file of numbers"),
        ("--data idx", "at most 1,073,741,824 values"),
    ],
)
def test_a_refused_run_says_why_and_moves_nothing(options, message, capsys):
    saved(RNG.normal(size=(5, 20)))
    with open("cut.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (9, 10**11)})
    for path, contents in (("idx/train-images.idx3-ubyte", b"\0\0\x08\x03" + b"\xff" * 12), ("results/ae.jld2", b"")):
        Path(path).parent.mkdir()
        Path(path).write_bytes(contents)
    with pytest.raises(SystemExit, match="1"):
        main(options.split())
    assert message in capsys.readouterr().err and list(Path("results").iterdir()) == [Path("results/ae.jld2")]
