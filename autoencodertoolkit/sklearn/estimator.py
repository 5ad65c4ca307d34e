"""The scikit-learn estimator."""

import copy
import json
import math
import numbers
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import JLD2, Random, evaluation
from .._core.inputs import checks
from ..distributions import sample
from ..fitting import History
from . import posterior, schedule
from .families import FAMILIES, Family, check_size, family_named, loss_keywords
from .files import entries_of
from .parts import TableParts
from .rows import FEATURES_AT_ONCE, Rows, in_batches
from .schema import Batch, Cells, Schema, check_names, dense

Table = Any
"""An array, a pandas frame or a sparse matrix, with a sample in each row."""

MOST_CELLS = 2**30
"""Of a table that `sample` makes."""
_NUMBERS = {"accept_sparse": "csr", "dtype": (np.float64, np.float32), "ensure_all_finite": "allow-nan"}


class _Needs:
    """A method that only some families have. For the others it is absent, as scikit-learn expects, and says why."""

    def __init__(self, method: Callable[..., Any], has: Callable[[Family], bool], reason: str) -> None:
        self.method, self.has, self.reason = method, has, reason

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        name = None if estimator is None else str(getattr(estimator, "family_", estimator.model))
        if name in FAMILIES and not self.has(FAMILIES[name]):
            raise AttributeError(f"model={name!r} has no {self.method.__name__}: {self.reason}, as model='vae' does")
        return self.method.__get__(estimator, owner)


def _needs(has: Callable[[Family], bool], reason: str) -> Callable[[Callable[..., Any]], Any]:
    return lambda method: _Needs(method, has, reason)


class AutoEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """An autoencoder of a table, which encodes, scores, completes and generates rows.

    It takes arrays, pandas frames and sparse matrices, in any units, with NaN for a missing cell.

    Args:
        model: The family, such as "vae" or "ae".
        n_latent: The size of a code.
        hidden: The widths of the encoder's hidden layers, which the decoder has in reverse.
        beta: The weight of the KL divergence, for a family that has one.
        condition: The column, or the list of columns, that the model is given rather than describing it.
        likelihood: "continuous", "binary", "categorical", "counts" (negative binomial), "poisson" or "ignored": one
            for all numeric columns, or a dict for some. Any other column is binary if it has two values, categorical
            if it holds words, ignored if it holds dates or identifiers, and otherwise continuous.
        epochs: The most passes over the data. By default enough for 6,000 steps, within 5 to 500.
        batch_size: The rows in a step.
        learning_rate: Adam's, at its highest.
        validation_fraction: The share of the rows that decides when to stop. With zero, all epochs run.
        random_state: Fixes the weights, the batches and the noise. The stream of `Random` is never used.
        verbose: Whether to show progress bars.

    Attributes:
        model_: The model, which takes what `features` returns.
        likelihoods_: The likelihood of each column, by its name or position.
        history_: The losses of each epoch.
    """

    def __init__(
        self, model: str = "vae", n_latent: int = 2, *, hidden: Sequence[int] = (128, 128), beta: float = 1.0,
        condition: Any = None, likelihood: str | Mapping[Any, str] | None = None, epochs: int | None = None,
        batch_size: int = 64, learning_rate: float = 1e-3, validation_fraction: float = 0.1,
        random_state: int | np.random.RandomState | None = None, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.model, self.n_latent, self.hidden, self.beta = model, n_latent, hidden, beta
        self.condition, self.likelihood, self.epochs, self.batch_size = condition, likelihood, epochs, batch_size
        self.learning_rate, self.validation_fraction = learning_rate, validation_fraction
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Table, y: Any = None) -> Self:
        """Trains a new model on `X`. If that fails, the estimator stays as it was. `y` is not used."""
        fitted = copy.copy(self)
        with Random.seeded(_seed(self.random_state)):
            fitted._fit(X)
        self.__dict__ = fitted.__dict__
        return self

    def transform(self, X: Table) -> np.ndarray:
        """The code of each row, which for a variational model is its mean."""
        codes = np.empty(((cells := self._cells(X)).shape[0], self._n_features_out))
        for rows, (x, condition, _) in self._batches(cells, 256):
            code = evaluation.first_of(evaluation.encode(self.model_, x, condition=condition))
            codes[rows] = code.T[: rows.stop - rows.start]
        return codes

    def inverse_transform(self, X: Table, *, condition: Any = None) -> Table:
        """The rows that the codes `X` stand for: means in their own units, and the likeliest categories.

        `condition` is as for `sample`.
        """
        check_is_fitted(self)
        codes = check_array(X, input_name="X").T
        if len(codes) != self._n_features_out:
            raise ValueError(f"X must have a column for each of {self._n_features_out} latents, got {len(codes)}")

        def decoded(rows: np.ndarray, condition: np.ndarray | None) -> np.ndarray:
            return np.asarray(evaluation.decoded(self.model_, codes[:, rows], condition=condition))

        cells = self._generated(codes.shape[1], condition, decoded)
        return self.schema_.table(cells, X.index if isinstance(X, pd.DataFrame) else None)

    @_needs(lambda family: not family.deterministic, "that needs a family with a likelihood")
    def score_samples(self, X: Table) -> np.ndarray:
        """log p(row) of each row's known cells in their own units, by importance sampling. An anomaly scores low.

        A category that `fit` never saw has the probability 1 / (rows + 1).
        """
        return self._scores(X)

    def score(self, X: Table, y: Any = None) -> float:
        """The mean of `score_samples`. For a deterministic family, minus the mean squared error in standard units."""
        return float(self._scores(X).mean())

    def impute(self, X: Table) -> Table:
        """A copy of `X` in which each missing cell has its mean, or its likeliest category, given its row."""
        cells, schema = self._cells(X).astype(float), self.schema_
        for rows, batch in self._batches(cells[incomplete := schema.incomplete(cells)], 16):
            known = dense(cells[chosen := incomplete[rows]])
            guess = schema.restored(self._inferred(batch)[1][:, : len(chosen)], known)
            row, column = np.nonzero(np.isnan(known))
            cells[chosen[row], column] = guess[row, column]
        if not isinstance(X, pd.DataFrame):
            return cells.asformat(X.format) if sparse.issparse(X) else cells
        filled = X.copy()
        for index in schema.modelled:
            name = schema.names[index] if schema.is_frame else X.columns[index]
            filled[name] = schema.columns[index].filled(X[name], cells[:, index])
        return filled

    @_needs(lambda family: family.samples, "that needs a family with a prior")
    def sample(self, n_samples: int = 1, *, condition: Any = None, random_state: Any = None) -> Table:
        """Synthetic rows, whose continuous cells stay within the range of the training data.

        Args:
            n_samples: How many.
            condition: For a conditional model, a frame or dict with its columns. Each has one value, or one a row.
                For a single column, its values are enough.
            random_state: Fixes the rows, in place of the estimator's.
        """
        check_is_fitted(self)
        n, schema = checks.integer(n_samples, "n_samples"), self.schema_
        if n * len(schema.columns) > MOST_CELLS:
            raise ValueError(f"n_samples must give at most {MOST_CELLS:,} cells, got {n * len(schema.columns):,}")

        def drawn(rows: np.ndarray, condition: np.ndarray | None) -> np.ndarray:
            return np.asarray(sample(self.model_, len(rows), prior=self.prior_, condition=condition))

        with Random.seeded(_seed(self.random_state if random_state is None else random_state)):
            cells = self._generated(n, condition, drawn)
        bounded = schema.modelled_as("continuous")
        low, high = schema.low[bounded], schema.high[bounded]
        cells[:, bounded] = cells[:, bounded].clip(low, high)
        return schema.table(cells)

    def features(self, X: Table) -> tuple[np.ndarray, np.ndarray | None]:
        """`X` as `model_` takes it: the features, of shape `(features, rows)`, and the condition or None."""
        cells = self._cells(X)  # which checks first that there is a schema
        return self.schema_.batch(cells)[:2]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.jld2` file for `load`. Its entry `model` is `model_`."""
        check_is_fitted(self)
        schema, settings = self.schema_, self.get_params()
        if isinstance(self.likelihood, Mapping):  # whose keys JSON would turn into text
            settings["likelihood"] = list(self.likelihood.items())
        if not isinstance(self.random_state, numbers.Integral):
            settings["random_state"] = None
        fitted = {
            name: getattr(self, name, None) for name in ("family_", "n_rows_", "_n_features_out", "feature_names_in_")
        }
        text = json.dumps([settings, fitted, self.history_.metrics], default=lambda value: np.asarray(value).tolist())
        units = {
            name: np.repeat(getattr(schema, name)[schema.modelled], schema.widths[schema.modelled])[:, None]
            for name in ("shift", "scale")
        }
        ours = {"estimator": text, "columns": schema.to_json(), "prior": self.prior_}
        JLD2.save(path, entries_of(self.model_, self.history_, **units) | ours)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a file that `save` or the command line wrote. That runs no code from it."""
        try:
            model, text, columns, prior = JLD2.load(path, "model", "estimator", "columns", "prior")
        except KeyError:
            raise ValueError(
                f"path must be a file that AutoEncoder.save wrote, got {path}, which has no columns"
            ) from None
        settings, fitted, metrics = json.loads(text)
        if isinstance(settings["likelihood"], list):
            settings["likelihood"] = dict(settings["likelihood"])
        self = cls(**settings | {"hidden": tuple(settings["hidden"])})
        self.model_, self.prior_, self.schema_ = model, prior, Schema.from_json(columns)
        self.history_ = History(metrics["loss"], metrics.get("val_loss", []), metrics=metrics)
        self.family_, self.n_rows_, self._n_features_out = (
            fitted["family_"],
            fitted["n_rows_"],
            fitted["_n_features_out"],
        )
        self.n_features_in_ = len(self.schema_.columns)
        if fitted["feature_names_in_"] is not None:
            self.feature_names_in_ = np.array(fitted["feature_names_in_"], object)
        return self

    @property
    def likelihoods_(self) -> dict[Any, str]:
        """The likelihood of each column, or "condition"."""
        return {c.name: "condition" if c.is_condition else c.likelihood for c in self.schema_.columns}

    def check_settings(self) -> None:
        """Raises the error that `fit` would for any of the parameters that do not depend on the table."""
        family = family_named(self.model)
        checks.instance(self.hidden, list | tuple | np.ndarray, "hidden", "a list of widths, such as (128, 128)")
        checks.integer(len(self.hidden), "the length of hidden")
        sizes = {
            "n_latent": self.n_latent,
            "batch_size": self.batch_size,
            "epochs": 1 if self.epochs is None else self.epochs,
        }
        for argument, size in (*sizes.items(), *(("each of hidden", width) for width in self.hidden)):
            checks.integer(size, argument)
        checks.numbers(learning_rate=self.learning_rate, validation_fraction=self.validation_fraction)
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive and finite, got {self.learning_rate}")
        if not 0 <= self.validation_fraction < 1:
            raise ValueError(f"validation_fraction must be at least 0 and below 1, got {self.validation_fraction}")
        loss_keywords(self.model, self.beta)
        if not family.conditional and self.condition is not None:
            raise ValueError(
                f"condition must be None for model={self.model!r}, which takes none, got {self.condition!r}"
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Table) -> None:
        self.check_settings()
        family = family_named(self.model)
        if isinstance(X, pd.DataFrame):
            check_names(X, "X")
        X = validate_data(self, X, skip_check_array=isinstance(X, pd.DataFrame), **_NUMBERS)
        if (n := X.shape[0]) < 2:
            raise ValueError("X must have at least 2 rows, got 1 sample")
        schema = self.schema_ = Schema.of(X, self.likelihood, self.condition)
        check_size(self.model, schema.width, self.n_latent, self.hidden)
        cells, order = schema.cells(X) if schema.is_frame else X, Random.randperm(n)
        x, condition, _ = schema.batch(cells[order[: np.clip(FEATURES_AT_ONCE // schema.width, 64, 5000)]])
        sizes, has_missing = (self.n_latent, self.hidden), len(schema.incomplete(cells)) > 0
        parts = TableParts(x, condition, *sizes, family.deterministic, n, schema.likelihoods(), has_missing)
        self.model_, held = family.build(parts), min(round(n * self.validation_fraction), n - 1, 10_000)
        size = min(self.batch_size, max(n, 64))
        rows = Rows(schema, cells, order[held:], size, shuffle=True)
        # Each of a few held-out rows gets several draws, so that noise does not decide when to stop.
        validation = Rows(schema, cells, np.tile(order[:held], -(-256 // held)), size, shuffle=False) if held else None
        self.history_ = schedule.train(
            self.model_, self.model, rows, validation, epochs=self.epochs, rate=self.learning_rate, beta=self.beta,
            optimism=parts.optimism, progress=self.verbose,
        )  # fmt: skip
        self.prior_ = family.prior and family.prior(self.model_, x, condition=condition)
        self.family_, self.n_rows_, self._n_features_out = self.model, n, self.n_latent

    def _cells(self, X: Table) -> Cells:
        check_is_fitted(self)
        if self.schema_.is_frame and isinstance(X, pd.DataFrame):
            return self.schema_.cells(X)
        if words := [column.name for column in self.schema_.columns if column.is_text]:
            raise TypeError(f"X must be a frame, as column {words[0]!r} holds words, got {checks.describe(X)}")
        return validate_data(self, X, reset=False, **_NUMBERS)

    def _batches(self, cells: Cells, size: int) -> Iterator[tuple[slice, Batch]]:
        unseen = np.zeros(cells.shape[1], bool)
        for rows, batch in in_batches(
            self.schema_, cells, int(np.clip(FEATURES_AT_ONCE // self.schema_.width, 16, size))
        ):
            unseen |= batch.unseen.any(0)
            yield rows, batch
        if names := [self.schema_.names[index] for index in np.flatnonzero(unseen)]:
            message = f"the columns {names[:12]} have values that fit never saw, which lower a score and inform no code"
            warnings.warn(message, stacklevel=3)

    def _inferred(self, batch: Batch) -> tuple[Any, Any]:
        infer = posterior.reconstructed if family_named(self.family_).deterministic else posterior.importance_sampled
        return infer(self.model_, batch.x, batch.condition)

    def _scores(self, X: Table) -> np.ndarray:
        scores, schema = np.empty((cells := self._cells(X)).shape[0]), self.schema_
        for rows, batch in self._batches(cells, 16):
            scores[rows] = self._inferred(batch)[0][: (n := rows.stop - rows.start)]
            if not family_named(self.family_).deterministic:
                scaled = schema.modelled_as("continuous")
                scores[rows] -= (~np.isnan(dense(cells[rows])[:, scaled]) * np.log(schema.scale[scaled])).sum(1)
                scores[rows] -= batch.unseen[:n].sum(1) * math.log(self.n_rows_ + 1)
        return scores

    def _generated(self, n: int, condition: Any, features: Callable[..., np.ndarray]) -> np.ndarray:
        """The cells of `n` rows, from `features(rows, condition)` for each batch of them."""
        cells, size = (
            self.schema_.given_cells(condition, n),
            int(np.clip(FEATURES_AT_ONCE // self.schema_.width, 16, 512)),
        )
        for start in range(0, n, size):
            rows = np.minimum(np.arange(start, start + size), n - 1)
            x = features(rows, self.schema_.condition(cells[rows]))
            cells[start : start + size] = self.schema_.restored(x, cells[rows])[: n - start]
        return cells


def _seed(random_state: Any) -> int | None:
    if random_state is None or isinstance(random_state, numbers.Integral):
        return None if random_state is None else checks.integer(random_state, "random_state", least=0)
    return int(check_random_state(random_state).randint(2**31))
