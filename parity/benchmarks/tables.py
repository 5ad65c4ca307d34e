"""The estimator beside scikit-learn's own methods, on its bundled tables.

Usage: python -m parity.benchmarks.tables TASK [--seeds N] [--data NAME ...].
Every setting but `n_latent` is the default.
"""

import argparse
import resource
import time
import warnings

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.decomposition import FactorAnalysis
from sklearn.ensemble import IsolationForest
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import minmax_scale, scale
from sklearn.utils.estimator_checks import check_estimator

from autoencodertoolkit.sklearn import AutoEncoder

LATENTS = {"breast_cancer": 15, "wine": 6, "diabetes": 6, "digits": 15}


def table(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(x), y


def show(name, **results):
    print(f"{name:18}", *(f"{label} {np.mean(values):.3f}" for label, values in results.items()), sep="  ", flush=True)


def impute(names, seeds):
    """The squared error in the cells that were removed."""
    ratios = []
    for name in names:
        x = table(name)[0]
        for share in (0.2, 0.5):
            errors = []
            for seed in seeds:
                gone = np.random.default_rng(seed).random(x.shape) < share
                holed = np.where(gone, np.nan, x)
                ours = AutoEncoder(n_latent=LATENTS[name], random_state=seed).fit(holed).impute(holed)
                peers = (peer.fit_transform(holed) for peer in (IterativeImputer(random_state=seed), KNNImputer()))
                errors.append([np.mean((filled - x)[gone] ** 2) for filled in (ours, *peers)])
            ours, iterative, knn = np.mean(errors, 0)
            ratios.append([ours / iterative, ours / knn])
            show(f"{name} {share:.0%}", ours=ours, IterativeImputer=iterative, KNNImputer=knn)
    iterative, knn = np.exp(np.log(ratios).mean(0))
    show("geometric mean of ours over", IterativeImputer=iterative, KNNImputer=knn)


def likelihood(names, seeds):
    """The mean log-likelihood of a held-out fifth, without the columns in which one value has over 90% of the cells."""
    for name in names:
        x = table(name)[0]
        x = x[:, [np.unique(column, return_counts=True)[1].max() <= 0.9 * len(x) for column in x.T]]
        ours, peer = [], []
        for seed in seeds:
            train, test = train_test_split(x, test_size=0.2, random_state=seed)
            ours.append(AutoEncoder(n_latent=5, likelihood="continuous", random_state=seed).fit(train).score(test))
            peer.append(FactorAnalysis(5, random_state=seed).fit(train).score(test))
        show(name, ours=ours, FactorAnalysis=peer)


def anomalies(names, seeds):
    """The AUC for a class that was left out, against a held-out third of the others. The seed picks the class."""
    for name in names:
        x, y = table(name)
        y = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3])) if name == "diabetes" else y
        ours, peer = [], []
        for seed in seeds:
            odd = y == seed % (y.max() + 1)
            train, usual = train_test_split(x[~odd], test_size=1 / 3, random_state=seed)
            test, is_usual = np.vstack([usual, x[odd]]), np.arange(len(usual) + odd.sum()) < len(usual)
            for scores, model in (ours, AutoEncoder(n_latent=5)), (peer, IsolationForest()):
                model.set_params(random_state=seed).fit(train)
                scores.append(roc_auc_score(is_usual, model.score_samples(test)))
        show(name, ours=ours, IsolationForest=peer)


def synthetic(names, seeds):
    """The mean distance between the correlations of 5,000 synthetic rows and the table's, and the largest."""
    for name in names:
        x = table(name)[0]
        x = x[:, np.ptp(x, 0) > 0]
        gaps = []
        for seed in seeds:
            rows = AutoEncoder(n_latent=5, random_state=seed).fit(x).sample(5000)
            gaps.append(np.abs(np.nan_to_num(np.corrcoef(rows.T)) - np.corrcoef(x.T))[np.triu_indices(x.shape[1], 1)])
        show(name, mean=gaps, largest=np.max(gaps, 1))


def reconstruction(names, seeds):
    """The mean R² of breast cancer's columns, in three systems of units."""
    raw = datasets.load_breast_cancer().data
    for name, x in {"raw": raw, "standardised": scale(raw), "min-max": minmax_scale(raw)}.items():
        models = (AutoEncoder(n_latent=5, random_state=seed).fit(x) for seed in seeds)
        show(name, R2=[r2_score(x, model.inverse_transform(model.transform(x))) for model in models])


def robustness(names, seeds):
    """The lowest and highest score over the seeds, with the default settings and the tables' own units."""
    for name in names:
        x = getattr(datasets, f"load_{name}")().data
        scores = [AutoEncoder(random_state=seed).fit(x).score(x[:128]) for seed in seeds]
        show(name, lowest=np.min(scores), highest=np.max(scores))


def small(names, seeds):
    """The time for 1,000 rows of digits, compiling included."""
    x, start = datasets.load_digits().data[:1000], time.perf_counter()
    epochs = len(AutoEncoder(random_state=0).fit(x).history_.train_loss)
    show("1,000 rows", seconds=time.perf_counter() - start, epochs=epochs)


def tall(names, seeds):
    """One epoch on a million rows by 50 columns."""
    _one_epoch("1,000,000 × 50", np.random.default_rng(0).standard_normal((1_000_000, 50)))


def wide(names, seeds):
    """One epoch on 100,000 rows by 20,000 sparse columns, with 100 values in a row."""
    rng, n = np.random.default_rng(0), 100_000
    columns = (np.arange(100, dtype=np.int32) * 200 + rng.integers(200, size=(n, 100), dtype=np.int32)).ravel()
    parts = rng.random(len(columns), np.float32), columns, np.arange(n + 1, dtype=np.int32) * 100
    _one_epoch("100,000 × 20,000", sparse.csr_array(parts, (n, 20_000)))


def _one_epoch(name, x):
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    AutoEncoder(epochs=1, random_state=0).fit(x)
    more = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20
    show(name, seconds=time.perf_counter() - start, GB_beyond_the_data=more)


def checks(names, seeds):
    """All of scikit-learn's checks of an estimator. Each has a table of a new shape, so this takes minutes."""
    results = check_estimator(AutoEncoder(hidden=(4,), epochs=1), on_fail=None)
    for result in results:
        if result["status"] != "passed":
            print(result["check_name"], result["status"], result["exception"])
    print(sum(result["status"] == "passed" for result in results), "of", len(results), "checks passed")


TASKS = impute, likelihood, anomalies, synthetic, reconstruction, robustness, small, tall, wide, checks

if __name__ == "__main__":
    tasks = {task.__name__: task for task in TASKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="+", choices=tasks)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", nargs="+", default=list(LATENTS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers do not always converge
    for name in options.task:
        print(tasks[name].__doc__)
        tasks[name](options.data, range(options.seeds))
