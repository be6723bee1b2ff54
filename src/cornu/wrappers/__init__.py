"""Models as estimators of scikit-learn, which is imported when one is first used."""

from typing import TYPE_CHECKING

from cornu.common.lazy import lazy_members

if TYPE_CHECKING:
    from cornu.wrappers.estimators import SKLearnClassifier, SKLearnRegressor, SKLearnTransformer
else:
    __getattr__ = lazy_members(
        __name__,
        {"cornu.wrappers.estimators": "SKLearnClassifier SKLearnRegressor SKLearnTransformer"},
    )

__all__ = ["SKLearnClassifier", "SKLearnRegressor", "SKLearnTransformer"]
