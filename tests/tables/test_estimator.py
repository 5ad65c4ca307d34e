"""The scikit-learn estimator. Most tests share one table and one size of model, as each new shape compiles."""

import copy
import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import autoencodertoolkit as AET
from autoencodertoolkit import Random
from autoencodertoolkit.sklearn import AutoEncoder
from autoencodertoolkit.sklearn.families import FAMILIES, loss_keywords
from autoencodertoolkit.sklearn.parts import PixelParts, TableParts
from autoencodertoolkit.sklearn.schema import Schema

pytestmark = pytest.mark.slow

SMALL = {"hidden": (8,), "epochs": 30, "learning_rate": 0.01, "random_state": 0}


def people(n=300, seed=0):
    rng = np.random.default_rng(seed)
    size, site = rng.normal(size=n), rng.integers(2, size=n)
    frame = pd.DataFrame({
        "name": [f"p{seed}-{index}" for index in range(n)],
        "height": 170 + 10 * size + rng.normal(size=n) + 20 * site,
        "weight": (70 + 12 * size + 2 * rng.normal(size=n)).round().astype(int),
        "shirt": np.array(["S", "M", "L"])[np.digitize(size + rng.normal(size=n) / 10, [-0.5, 0.5])],
        "tall": size + rng.normal(size=n) / 5 > 0,
        "visits": rng.poisson(np.exp(1 + size / 2)),
        "site": pd.Categorical(np.array(["north", "south"])[site]),
        "legs": 2.0,
        "born": pd.date_range("2000-01-01", periods=n),
    })  # fmt: skip
    return frame.set_axis(pd.Index(rng.permutation(n) * 2, name="row"))


def numbers(n=200):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 1)) * [1, -1, 2] + rng.normal(size=(n, 3)) / 5


@pytest.fixture(scope="module")
def fitted():
    return AutoEncoder(condition="site", likelihood={"visits": "counts"}, **SMALL).fit(people())


@pytest.fixture(scope="module")
def plain():
    return AutoEncoder(**SMALL).fit(numbers())


def test_importing_the_package_leaves_out_pandas_and_scikit_learn():
    code = "import sys, autoencodertoolkit.cli; assert not {'pandas', 'sklearn', 'duckdb'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_column_gets_a_fitting_likelihood(fitted):
    kinds = "ignored continuous continuous categorical binary counts condition constant ignored"
    assert fitted.likelihoods_ == dict(zip(people(), kinds.split(), strict=True))


def test_new_rows_are_matched_by_name_and_come_back_in_their_units(fitted):
    new = people(40, seed=1)
    codes = copy.copy(fitted).set_output(transform="pandas").transform(new.iloc[:, :0:-1].assign(extra=1))
    np.testing.assert_array_equal(codes, fitted.transform(new))
    back = fitted.inverse_transform(codes, condition=new)
    assert back.index.equals(new.index) and back.dtypes.equals(new.dtypes.drop(["name", "born"]))
    assert (back.height - new.height).abs().mean() < 2 and (back.shirt == new.shirt).mean() > 0.7
    with pytest.raises(ValueError, match="lacks 'weight'"):
        fitted.transform(new.drop(columns="weight"))


def test_missing_cells_are_filled_and_the_others_kept(fitted):
    whole = people(60, seed=1)
    gone = pd.DataFrame(False, whole.index, whole.columns)
    gone.iloc[:20, 1] = gone.iloc[20:40, 3] = gone.iloc[40:, [2, 4, 5]] = True
    filled = fitted.impute(holed := whole.mask(gone))
    pd.testing.assert_frame_equal(filled.mask(gone), holed)
    assert filled.notna().all(axis=None) and holed.isna().equals(gone)
    assert (filled.height - whole.height)[:20].abs().mean() < 3 and (filled.shirt == whole.shirt)[20:40].mean() > 0.6
    assert (filled.visits % 1 == 0).all() and set(filled.tall) == {False, True}
    unknown = whole.assign(height=pd.array([None] * 60, "Int64"), weight=pd.array([None, *whole.weight[1:]], "Int64"))
    assert fitted.impute(unknown).dtypes[["height", "weight"]].tolist() == [float, "Int64"]


def test_synthetic_rows_are_possible_and_follow_their_condition(fitted):
    real, rows = people(), fitted.sample(1000, condition=["north", "south"] * 500)
    assert set(rows.shirt) == set("SML") and rows.visits.min() >= 0 and (rows.legs == 2).all()
    assert rows.dtypes.equals(real.dtypes[rows.columns])
    measured = ["height", "weight", "tall", "visits"]
    assert (rows[measured].corr() - real[measured].corr()).abs().max(axis=None) < 0.15
    assert 17 < rows.groupby("site", observed=True).height.mean().diff().iloc[1] < 23
    for condition, message in (None, "the values of 'site'"), ("east", "one of 'north', 'south'"), ([1, 2], "got 2"):
        with pytest.raises(ValueError, match=message):
            fitted.sample(3, condition=condition)


def test_odd_rows_score_low(fitted):
    usual = people(20, seed=1)
    assert fitted.score_samples(usual.assign(height=usual.height + 30)).max() < fitted.score_samples(usual).min()
    assert -np.inf < fitted.score(usual.assign(height=1e300)) < -1e6
    with pytest.warns(UserWarning, match="shirt"):
        unseen = fitted.score_samples(usual.assign(shirt="XXL"))
    np.testing.assert_allclose(unseen, fitted.score_samples(usual.assign(shirt=None)) - np.log(301))


def test_a_score_is_a_density_from_which_a_missing_cell_is_integrated_out(plain):
    grid = np.linspace(-1, 3, 81)
    densities = np.exp(plain.score_samples(np.column_stack([np.full(81, 0.5), np.full(81, -0.5), grid])))
    assert np.log(np.trapezoid(densities, grid)) == pytest.approx(plain.score([[0.5, -0.5, np.nan]]), abs=0.05)
    assert plain.impute([[0.5, -0.5, np.nan]])[0, 2] == pytest.approx(np.average(grid, weights=densities), abs=0.05)


def test_neither_units_nor_sparseness_change_the_result(plain):
    x, scale = numbers(), np.array([1e-9, 1, 1e12])
    other = clone(plain).fit(x * scale + [0, -1e4, 0])
    np.testing.assert_allclose(other.transform(x * scale + [0, -1e4, 0]), plain.transform(x), atol=1e-3)
    assert other.score(x * scale + [0, -1e4, 0]) + np.log(scale).sum() == pytest.approx(plain.score(x), abs=1e-3)
    x[x < 0] = 0
    np.testing.assert_allclose(
        clone(plain).fit_transform(sparse.csc_array(x)), clone(plain).fit_transform(x), atol=1e-3
    )
    x[3, 1] = np.nan
    np.testing.assert_array_equal(plain.impute(sparse.csr_array(x)).toarray(), plain.impute(x))


def test_files_and_pickles_keep_everything(fitted, tmp_path):
    fitted.save(path := tmp_path / "people.jld2")
    new = people(20, seed=1).assign(weight=np.nan)
    for other in AutoEncoder.load(path), pickle.loads(pickle.dumps(fitted)):
        assert other.get_params() == fitted.get_params() and other.history_.metrics == fitted.history_.metrics
        np.testing.assert_array_equal(other.score_samples(new), fitted.score_samples(new))
        pd.testing.assert_frame_equal(other.sample(5, condition="north"), fitted.sample(5, condition="north"))
    x, condition = fitted.features(new)
    codes = AET.evaluation.encode(AET.JLD2.load(path, "model"), x, condition=condition).mu
    np.testing.assert_allclose(codes.T, fitted.transform(new), atol=1e-4)


def test_it_leaves_the_streams_alone_and_a_failed_fit_changes_nothing(plain):
    expected, state = Random.rand(), np.random.get_state()[1].copy()
    Random.seed_(0)
    other = clone(plain).set_params(random_state=None).fit(numbers())
    assert Random.rand() == expected and np.array_equal(np.random.get_state()[1], state)
    codes = other.transform(numbers())
    with pytest.raises(ValueError, match="column 1 must be finite"):
        other.fit(pd.DataFrame([[1, 2], [2, np.inf]]))
    np.testing.assert_array_equal(other.transform(numbers()), codes)


def test_a_search_over_a_pipeline_prefers_the_true_bound(plain):
    search = GridSearchCV(make_pipeline(StandardScaler(), plain), {"autoencoder__beta": [30.0, 1.0]}, cv=2)
    assert search.fit(numbers()).best_params_ == {"autoencoder__beta": 1.0}


@pytest.mark.parametrize(
    "check",
    [
        "dont_overwrite_parameters",
        "estimators_empty_data_messages",
        "estimators_unfitted",
        "fit2d_1sample",
        "fit2d_predict1d",
        "methods_sample_order_invariance",
        "methods_subset_invariance",
        "no_attributes_set_in_init",
    ],
)
def test_scikit_learns_checks_of_three_columns(check):
    """The others have tables of other shapes. `parity.benchmarks.tables checks` runs them all."""
    getattr(estimator_checks, f"check_{check}")("AutoEncoder", AutoEncoder(**SMALL))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_built_for_tables_and_pixels(name):
    """Tracing is enough here: the families have their own tests, and compiling them all takes minutes."""
    family, pixels = FAMILIES[name], Random.rand(np.float32, 4, 8)
    table, condition = (
        np.where(pixels < 0.2, np.nan, pixels),
        np.ones((1, 8), np.float32) if family.conditional else None,
    )
    sizes = 2, [3], family.deterministic
    model = family.build(TableParts(table, condition, *sizes, 20, ["continuous", "binary", 2], True))
    options = {"condition": condition} | loss_keywords(name, 1.0) | ({} if name == "ae" else {"key": jax.random.key(0)})
    assert jax.eval_shape(lambda: model.loss(table, **options)).shape == ()
    assert type(family.build(PixelParts(pixels, condition, *sizes, 20))) is type(model)


def test_a_method_that_a_family_cannot_have_says_so():
    for method in "sample", "score_samples":
        assert hasattr(AutoEncoder("vae"), method)
        with pytest.raises(AttributeError, match=f"model='ae' has no {method}: that needs a family with a"):
            getattr(AutoEncoder("ae"), method)


@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.sampled_from("abc"), st.booleans(), st.integers(0, 3)), min_size=8))
def test_features_turn_back_into_the_table(rows):
    frame = pd.DataFrame([*rows, (0.5, "a", False, 9), (1.5, "b", True, 9)], columns=list("wxyz"))
    schema = Schema.from_json(Schema.of(frame, {"z": "categorical"}, None).to_json())
    back = schema.table(schema.restored(schema.batch(cells := schema.cells(frame)).x, np.full_like(cells, np.nan)))
    pd.testing.assert_frame_equal(back, frame, atol=1e-6 * np.ptp(frame.w))


@pytest.mark.parametrize(
    ("cells", "likelihood"),
    [
        (["1.5", "2", "NA", " 3 "], "continuous"),
        ([0.0, 0.5, 1.0, 0.25], "continuous"),
        ([-3.0, 7.0, 7.0, None], "binary"),
        ([True, None, False, True], "binary"),
        (["yes", "no", "no", None], "binary"),
        (pd.Categorical([1, 2, 3, 3]), "categorical"),
        (pd.cut([1, 2, 3, 3], 3), "categorical"),
        (["2020-01-05", "2020-01-05", "5/1/2020", "2020-01-05 10:30"], "ignored"),
        (["Ada", "Bo", "Cy", "Di"], "ignored"),
        ([None] * 4, "ignored"),
    ],
)
def test_the_likelihood_of_a_column(cells, likelihood):
    assert Schema.of(pd.DataFrame({"a": cells, "b": range(4)}), None, None).kinds[0] == likelihood


@pytest.mark.parametrize(
    ("settings", "column", "message"),
    [
        ({}, ["1", "2", "oops", "2"], "column 'a' must hold numbers, got 'oops' in row 2"),
        ({}, ["none", "2", "none", "3"], "got 'none' in row 0"),
        ({}, ["1,5", "2,5", "3,1", "2,5"], "decimal comma"),
        ({"likelihood": "counts"}, [1, 2, 0.5, 3], "column 'a' must hold counts"),
        ({"likelihood": {"a": "binary"}}, range(4), "at most 2 values, got 4"),
        ({"likelihood": {"c": "binary"}}, range(4), "likelihood must name some of the columns 'a', 'b', got 'c'"),
        ({"likelihood": "normal"}, range(4), "likelihood must be one of"),
        ({"condition": "a"}, [1, None, 2, 3], "must be known in every row"),
        ({"condition": ["a", "b"]}, range(4), "must have a column to model"),
        ({"condition": "a", "model": "rhvae"}, range(4), "which takes none"),
        ({"model": "gan"}, range(4), "model must be one of"),
        ({"model": "ae", "beta": 2}, range(4), "beta must be 1 for the ae"),
        ({"n_latent": 0}, range(4), "n_latent must be at least 1"),
        ({"hidden": (10**5, 10**5)}, range(4), "at most 268,435,456 weights"),
        ({"validation_fraction": 1}, range(4), "below 1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(settings, column, message):
    with pytest.raises(ValueError, match=message):
        AutoEncoder(**settings).fit(pd.DataFrame({"a": column, "b": range(4)}))
