"""The command line on CSV files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from autoencodertoolkit.cli import main, tables
from autoencodertoolkit.cli.options import parser

pytestmark = pytest.mark.slow

CLEAN = "id,größe,weight,kind\n007,1.5,2,é x\n008,2.5,,=y\n009,3.25,4,é x\n010,1,1,=y\n011,2,3,é x\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, decimal="."):
    Path("t[1].csv").write_bytes(text.encode())
    options = parser().parse_args(["--decimal", decimal])
    table = tables._read(Path("t[1].csv"), options, lambda column: tables._typed(column, decimal))
    return table.reset_index(drop=True)


@pytest.mark.parametrize(
    ("text", "decimal"),
    [
        (CLEAN.replace(",", "\t"), "."),
        (CLEAN.replace(",", ";"), "."),
        (CLEAN.replace(",", ";").replace(".", ","), ","),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "."),
        ("Harvest, 2020\n\n" + CLEAN, "."),
        (CLEAN.replace("\n008", "\n\n, ,,\n008") + "\n\n", "."),
        (CLEAN.replace(",,", ",NA,"), "."),
    ],
)
def test_an_untidy_file_gives_the_clean_files_table(text, decimal):
    clean = read(CLEAN)
    assert clean.größe.tolist() == [1.5, 2.5, 3.25, 1, 2] and clean.weight.isna().tolist() == [0, 1, 0, 0, 0]
    pd.testing.assert_frame_equal(read(text, decimal), clean)


def test_a_decimal_comma_in_every_cell_is_no_separator():
    assert read("a;b\n0,5;1,5\n2,5;3,5\n", ",").to_dict("list") == {"a": [0.5, 2.5], "b": [1.5, 3.5]}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), "", "decimal comma"),
        ("a;b\n0,5;1,5\n2,5;3,5\n", "", "For decimal commas pass --decimal ,"),
        ("a b\n0.5 1.5\n2.5 3.5\n", "", "spaces separate numbers"),
        (CLEAN.replace(",", ";"), "--decimal ,", "must have decimal commas"),
        (CLEAN.replace("3.25", "high"), "", "column 'größe' must hold numbers, got 'high' in row 3"),
        ("Harvest,,,\n" + CLEAN, "", "begins with a title, 'Harvest'"),
        (",,,\n" + CLEAN, "", "a row of empty cells above its header"),
        (CLEAN + "Source: the survey\n", "", "rows differ in their numbers of cells"),
        (CLEAN + "012,1,1,=y,1\n", "", "other numbers of cells before and after line 6"),
        ("0,1,2\n0.5,0.1,0.7\n0.2,0.9,0.3\n", "", "--header, or --no-header"),
        (CLEAN.encode("latin-1"), "", "UTF-8"),
        ("a,b\n", "", "must have rows"),
        ("", "", "a file of 1 to"),
        (CLEAN, "--label colour", "has no column 'colour'"),
        (CLEAN, "--model ae --synthetic 5", "needs a model that has a prior"),
        (CLEAN, "--model vae rhvae --condition kind", "takes none"),
        (CLEAN, "--load t.csv", "not a JLD2 file"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(text, options, message, capsys):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(SystemExit, match="1"):
        main(["--data", "t.csv", *options.split()])
    assert message in capsys.readouterr().err and not list(Path().glob("results/*"))


def test_a_table_is_encoded_filled_and_imitated_and_its_model_applied(capsys):
    rng = np.random.default_rng(0)
    size = rng.normal(size=100)
    table = pd.DataFrame({
        "row": range(100),
        "patient_id": [f"{index % 50:04}" for index in range(100)],
        "seen": "2024-03-01",
        "a": np.where(np.arange(100) % 10, size.round(3), np.nan),
        "=b": (100 * size).round().astype(int),
        "kind": np.where(size > 0, "=1+1", "-low"),
        "price": np.where(size > 0, r"$\x$", "_cheap"),
    })  # fmt: skip
    table.to_csv("t.csv", index=False)
    main(
        [
            "--data",
            "t.csv",
            "--label",
            "price",
            "--model",
            "vae",
            "--hidden",
            "8",
            "--epochs",
            "20",
            "--rate",
            "0.01",
            "--synthetic",
            "30",
        ]
    )
    assert "carried through: 'row', 'patient_id', 'seen', 'price'" in capsys.readouterr().out
    codes, filled, rows = (
        pd.read_csv(f"results/{name}.csv", dtype={"patient_id": str}) for name in ("codes", "filled", "synthetic")
    )
    assert list(codes) == ["row", "patient_id", "seen", "price", "vae_z1", "vae_z2", "vae_score"]
    pd.testing.assert_frame_equal(codes.iloc[:, :4], table[codes.columns[:4]])
    assert abs(np.corrcoef(codes.vae_z1, size)[0, 1]) > 0.95 and np.abs(filled.a - size).max() < 0.3
    assert list(rows) == ["a", "'=b", "kind"] and set(rows.kind) == {"'=1+1", "'-low"} and len(rows) == 30

    table.iloc[:20, ::-1].drop(columns="price").to_csv("new.csv", index=False, sep=";")
    main(["--load", "results/vae.jld2", "--data", "new.csv"])
    applied = pd.read_csv("results/codes.csv", dtype={"patient_id": str})
    pd.testing.assert_frame_equal(applied, codes[applied.columns][:20])
    assert sorted(path.name for path in Path("results/1").iterdir()) == ["codes.csv", "filled.csv"]
