"""The estimators, under scikit-learn's own checks."""

import numpy as np
import pytest
import sklearn
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import estimator_checks_generator

import cornu
from cornu import layers
from cornu.wrappers import SKLearnClassifier, SKLearnRegressor, SKLearnTransformer

X, Y = make_blobs(90, 4, centers=3, random_state=0)
QUIET = {"verbose": 0, "epochs": 12}


def network(X, y, loss="mse", activation=None, rate=0.05, units=None):  # noqa: N803
    cornu.utils.set_random_seed(0)
    model = cornu.Sequential(
        [cornu.Input(X.shape[1:]), layers.Dense(units or y.shape[1], activation)]
    )
    model.compile(cornu.optimizers.Adam(rate), loss)
    return model


SOFTMAX = {"loss": "categorical_crossentropy", "activation": "softmax"}


ESTIMATORS = [
    SKLearnClassifier(network, model_kwargs=SOFTMAX, fit_kwargs=QUIET),
    SKLearnRegressor(network, fit_kwargs=QUIET),
    SKLearnTransformer(network, fit_kwargs=QUIET),
]


# scikit-learn's own ids hold addresses, which differ between the processes that run tests.
@pytest.mark.parametrize(
    ("estimator", "check"),
    [case for estimator in ESTIMATORS for case in estimator_checks_generator(estimator)],
    ids=lambda x: getattr(getattr(x, "func", x), "__name__", type(x).__name__),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_grid_search(training_engine):
    grid = {"model_kwargs": [SOFTMAX | {"rate": rate} for rate in (1e-6, 0.1)]}
    search = GridSearchCV(SKLearnClassifier(network, fit_kwargs=QUIET), grid, cv=2)
    search.fit(X, np.array(["a", "b", "c"])[Y])
    assert search.best_index_ == 1 and search.best_score_ > 0.9
    assert search.best_estimator_.epoch_ == 12


@pytest.mark.parametrize(
    ("units", "activation", "loss"),
    [
        (1, "sigmoid", "binary_crossentropy"),
        (1, None, cornu.losses.BinaryCrossentropy(from_logits=True)),
        (2, "softmax", "sparse_categorical_crossentropy"),
    ],
)
def test_a_model_is_copied_unless_the_start_is_warm(units, activation, loss):
    model, y = network(X, None, loss, activation, units=units), Y == 1
    assert SKLearnClassifier(model).fit(X, y, **QUIET).score(X, y) > 0.9
    assert int(model.optimizer.iterations) == 0
    warm = SKLearnClassifier(model, True, fit_kwargs=QUIET).fit(X, y).fit(X, y, epochs=1)
    assert int(model.optimizer.iterations) == 39
    with pytest.raises(ValueError, match=r"classes \[2\] are new"):
        warm.fit(X, Y)


def test_a_frozen_model_makes_features():
    features = FrozenEstimator(
        SKLearnTransformer(cornu.Sequential([cornu.Input((4,)), layers.Dense(5)]))
    )
    assert make_pipeline(features, LogisticRegression()).fit(X, Y).score(X, Y) > 0.9


def test_metadata_is_routed():
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = SKLearnRegressor(network, fit_kwargs=QUIET).set_fit_request(sample_weight=True)
        estimator.set_score_request(sample_weight=False)
        found = cross_validate(
            estimator, X, Y, params={"sample_weight": 0.0 * Y}, cv=2, return_estimator=True
        )
    assert found["estimator"][0].history_["loss"] == [0] * 12
