"""Tables in, tables out: a scikit-learn estimator for every family."""
