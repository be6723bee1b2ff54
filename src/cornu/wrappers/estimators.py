"""scikit-learn estimators that wrap a model."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from cornu import serialization, tree
from cornu.common.lazy import optional
from cornu.engines.base import Array
from cornu.models import Model
from cornu.models.cloning import clone_model
from cornu.optimizers import Optimizer

sklearn = optional("sklearn", "sklearn", "`cornu.wrappers`")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_INPUTS: dict[str, Any] = {"allow_nd": True}


def _fresh(x: Any) -> Any:
    return serialization.rebuild(x) if isinstance(x, Optimizer) else copy.deepcopy(x)


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What the three wrappers share: validating data, and making and training the model."""

    def __init__(
        self,
        model: Model | Callable[..., Model],
        warm_start: bool = False,
        model_kwargs: Mapping[str, Any] | None = None,
        fit_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.warm_start = model, warm_start
        self.model_kwargs, self.fit_kwargs = model_kwargs, fit_kwargs

    @property
    def epoch_(self) -> int:
        """How many epochs the last `fit` has run."""
        return len(next(iter(self.history_.values()), ()))

    def set_fit_request(self, **kwargs: bool | str | None) -> Self:
        """Ask scikit-learn's routing of metadata for keywords of `fit`, such as `sample_weight`."""
        if not sklearn.get_config()["enable_metadata_routing"]:
            raise RuntimeError("Call `sklearn.set_config(enable_metadata_routing=True)` first.")
        self._metadata_request = request = self.get_metadata_routing()
        for name, alias in kwargs.items():
            request.fit.add_request(param=name, alias=alias)
        return self

    def fit(self, X: Any, y: Any, **kwargs: Any) -> Self:  # noqa: N803
        """Train the model, and return this estimator.

        Args:
            X: The samples, with any number of axes.
            y: Their targets.
            **kwargs: Keyword arguments for the model's `fit`, which override `fit_kwargs`.
        """
        goes_on = self.warm_start and hasattr(self, "model_")
        x, y = self._validated(X, y, not goes_on)
        model = self.model_ if goes_on else self._new_model(x, y)
        history = model.fit(
            x, self._targets_for(model, x, y), **{**(self.fit_kwargs or {}), **kwargs}
        )
        self.model_: Model = model
        self.history_ = history.history
        return self

    def _validated(self, x: Any, y: Any, is_new: bool) -> tuple[Array, Any]:
        x, y = validate_data(self, x, y, reset=is_new, multi_output=True, y_numeric=True, **_INPUTS)
        self._is_flat = y.ndim == 1
        return x, y.reshape(-1, 1) if self._is_flat else y

    def _targets_for(self, model: Model, x: Array, y: Any) -> Any:
        return y

    def _new_model(self, x: Array, y: Any) -> Model:
        if not isinstance(self.model, Model):
            model = self.model(X=x, y=y, **(self.model_kwargs or {}))
        elif self.model_kwargs:
            raise ValueError("`model_kwargs` is for a function that makes the model.")
        elif self.warm_start or not self.model.compiled:
            model = self.model
        else:
            model = clone_model(self.model)
            args, kwargs = tree.map_structure(_fresh, self.model._compile_arguments)
            model.compile(*args, **kwargs)
        if not isinstance(model, Model) or not model.compiled:
            raise ValueError(f"`model` must be a compiled model or give one, unlike {model!r}.")
        return model

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        x = validate_data(self, x, reset=False, **_INPUTS)
        return np.asarray(getattr(self, "model_", self.model).predict(x, verbose=0))  # type: ignore[union-attr]


class SKLearnClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn classifier around a model, for pipelines, cross-validation and grid search.

    The model has one output per class, or for two classes optionally a single one. Labels may be
    numbers or strings. A function that builds the model receives them one-hot, and a model with a
    sparse cross-entropy is trained on class indices.

    It needs `pip install "cornu[sklearn]"`.

    Args:
        model: A compiled model, of which `fit` trains a clone with fresh weights. Or a function
            that returns a compiled model, and receives the data as the keywords `X` and `y`.
        warm_start: Whether `fit` continues with the model of the last `fit`, or the first time with
            `model` itself.
        model_kwargs: More keyword arguments for `model`, if that is a function.
        fit_kwargs: Keyword arguments for the model's `fit`, such as `epochs`.

    Attributes:
        model_: The trained model.
        history_: The logs of the last `fit`, with one value per epoch.
        classes_: The sorted labels, in the order of the model's outputs.

    Example:
        ```python
        from sklearn.model_selection import cross_val_score

        def build(X, y):
            model = cornu.Sequential([cornu.layers.Dense(y.shape[1], "softmax")])
            model.compile("adam", "categorical_crossentropy")
            return model

        classifier = cornu.wrappers.SKLearnClassifier(build, fit_kwargs={"epochs": 10})
        cross_val_score(classifier, x, y)
        ```
    """

    def _validated(self, x: Any, y: Any, is_new: bool) -> tuple[Array, Any]:
        x, y = validate_data(self, x, y, reset=is_new, **_INPUTS)
        check_classification_targets(y)
        if is_new:
            self.classes_ = np.unique(y)
        elif len(new := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"The classes {new} are new. Pass warm_start=False to start again.")
        return x, (y[:, None] == self.classes_).astype("float32")

    def _targets_for(self, model: Model, x: Array, y: Any) -> Any:
        if "sparse" in str(getattr(model.loss, "name", model.loss)):
            return y.argmax(1)
        return y[:, -1:] if model(x[:1]).shape[-1] == 1 else y

    def decision_function(self, X: Any) -> Array:  # noqa: N803
        """Return the model's scores for the samples `X`, of shape `(samples, classes)`.

        For two classes the shape is `(samples,)`, and a positive score means the second class.
        """
        scores = self._outputs(X)
        if len(self.classes_) != 2:
            return scores
        if scores.shape[1] == 2:
            return scores[:, 1] - scores[:, 0]
        return scores[:, 0] - (0 if getattr(self.model_.loss, "from_logits", False) else 0.5)

    def predict(self, X: Any) -> Array:  # noqa: N803
        """Return the predicted label of each sample in `X`."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]  # type: ignore[no-any-return]


class SKLearnRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn regressor around a model, for pipelines, cross-validation and grid search.

    The model has one output per target. One-dimensional targets reach it as a column.

    It needs `pip install "cornu[sklearn]"`.

    Args:
        model: A compiled model, of which `fit` trains a clone with fresh weights. Or a function
            that returns a compiled model, and receives the data as the keywords `X` and `y`.
        warm_start: Whether `fit` continues with the model of the last `fit`, or the first time with
            `model` itself.
        model_kwargs: More keyword arguments for `model`, if that is a function.
        fit_kwargs: Keyword arguments for the model's `fit`, such as `epochs`.

    Attributes:
        model_: The trained model.
        history_: The logs of the last `fit`, with one value per epoch.

    Example:
        ```python
        model = cornu.Sequential([cornu.Input((8,)), cornu.layers.Dense(1)])
        model.compile("adam", "mse")
        regressor = cornu.wrappers.SKLearnRegressor(model).fit(x, y, epochs=10)
        regressor.predict(x)
        ```
    """

    def predict(self, X: Any) -> Array:  # noqa: N803
        """Return the predictions for `X`, which are one-dimensional if the targets were."""
        outputs = self._outputs(X).astype(float)
        return outputs.reshape(len(outputs)) if self._is_flat else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class SKLearnTransformer(TransformerMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn transformer whose features are a model's outputs, such as embeddings.

    A model that is already built can `transform` without `fit`. Calling `fit`, as a pipeline does,
    trains a clone with fresh weights unless `warm_start` is set.

    It needs `pip install "cornu[sklearn]"`.

    Args:
        model: A compiled model, of which `fit` trains a clone with fresh weights. Or a function
            that returns a compiled model, and receives the data as the keywords `X` and `y`.
        warm_start: Whether `fit` continues with the model of the last `fit`, or the first time with
            `model` itself.
        model_kwargs: More keyword arguments for `model`, if that is a function.
        fit_kwargs: Keyword arguments for the model's `fit`, such as `epochs`.

    Attributes:
        model_: The trained model.
        history_: The logs of the last `fit`, with one value per epoch.

    Example:
        ```python
        encoder = cornu.Sequential([cornu.Input((8,)), cornu.layers.Dense(2)])
        features = cornu.wrappers.SKLearnTransformer(encoder).transform(np.ones((5, 8)))
        ```
    """

    def fit(self, X: Any, y: Any = None, **kwargs: Any) -> Self:  # noqa: N803
        return super().fit(X, y, **kwargs)

    def _validated(self, x: Any, y: Any, is_new: bool) -> tuple[Array, Any]:
        if y is None:
            return validate_data(self, x, reset=is_new, **_INPUTS), None
        return super()._validated(x, y, is_new)

    def transform(self, X: Any) -> Array:  # noqa: N803
        """Return the model's outputs for the samples `X`."""
        return self._outputs(X)

    def predict(self, X: Any) -> Array:  # noqa: N803
        """Return the model's outputs for the samples `X`, as `transform` does."""
        return self._outputs(X)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_") or (isinstance(self.model, Model) and self.model.built)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
