"""The algorithms: how each is fitted with scikit-learn, written as ONNX, and continued. This needs the extra `ml`.

`declarations.training` lists the settings that each takes. A setting that is not given has scikit-learn's default.
"""

from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from registry.errors import RowmillError
from registry.learning.features import Matrix
from registry.learning.graphs import Ends, Graph
from registry.learning.reporting import RoundCounter
from registry.learning.specs import Preprocessing
from registry.learning.tasks import Method

Arrays = Mapping[str, Matrix]

_LOGISTIC_ITERATIONS = 1000
_NEIGHBOURS = 5
_FINE_TUNING_EPOCHS = 20
# The time that an SVM with a kernel takes grows faster than the square of the rows.
_MAX_ROWS_FOR_A_DEFAULT_KERNEL = 20_000
_BYTES_FOR_A_TREE_NODE = 30


@dataclass(frozen=True)
class Problem:
    """One label to learn. Its values are the positions of classes, or numbers if there are no classes."""

    features: Matrix
    labels: Matrix
    classes: int
    method: Method
    preprocessing: Preprocessing
    threads: int
    # Takes a text such as "tree 3 of 100".
    on_progress: Callable[[str], None]

    def estimator(self, classifier: Any, regressor: Any, **settings: Any) -> Any:
        """Build the estimator that fits the task, with those of the settings that are given."""
        if self.classes and self.method.balance:
            settings["class_weight"] = "balanced"
        given = {name: value for name, value in settings.items() if value is not None}
        return (classifier if self.classes else regressor)(**given)

    def fit(self, estimator: Any, unit: str = "", rounds: int = 0) -> Any:
        with redirect_stdout(RoundCounter(lambda done: self.on_progress(f"{unit} {done:,} of {rounds:,}"))):
            return estimator.fit(self.features, self.labels)


@dataclass(frozen=True)
class Fitted:
    write: Callable[[Graph], Ends]
    # What `Algorithm.resume` needs.
    arrays: Arrays = field(default_factory=dict)
    holds_rows: bool = False
    # The most numbers that the graph holds at once for each row that it is given.
    numbers_for_a_row: int = 0
    # A lower bound, by which a model that is far too large is refused before it is written.
    least_bytes: int = 0


@dataclass(frozen=True)
class Algorithm:
    fit: Callable[[Problem], Fitted]
    # Whether it can learn from a sparse matrix, given its settings and whether all features are counts.
    takes_sparse: Callable[[Method, bool], bool] = lambda *_: True
    # Whether it learns amounts that were scaled to a mean of 0 and a deviation of 1.
    scales_labels: bool = False
    resume: Callable[[Problem, Arrays], Fitted] | None = None


def _layers(weights: list[Matrix], biases: list[Matrix], ending: str, activation: str = "relu") -> Fitted:
    arrays = {f"weights_{depth}": matrix for depth, matrix in enumerate(weights)}
    arrays |= {f"biases_{depth}": bias for depth, bias in enumerate(biases)} | {"activation": np.array(activation)}
    return Fitted(
        lambda graph: graph.layers(weights, biases, activation, ending),
        arrays,
        numbers_for_a_row=max(map(len, biases)),
    )


def _one_layer(estimator: Any, ending: str) -> Fitted:
    return _layers([np.atleast_2d(estimator.coef_).T], [np.atleast_1d(estimator.intercept_)], ending)


def _converted(problem: Problem, estimator: Any, **facts: Any) -> Fitted:
    return Fitted(partial(Graph.converted, estimator=estimator, classes=problem.classes), **facts)


def _linear(problem: Problem) -> Fitted:
    from sklearn.linear_model import LinearRegression, LogisticRegression

    settings = {"C": problem.method.c, "max_iter": _LOGISTIC_ITERATIONS} if problem.classes else {}
    estimator = problem.fit(problem.estimator(LogisticRegression, LinearRegression, **settings))
    return _one_layer(estimator, "probabilities" if problem.classes else "value")


def _tree_settings(method: Method) -> dict[str, Any]:
    return {"max_depth": method.max_depth, "min_samples_leaf": method.min_leaf_rows, "random_state": method.seed}


def _trees(problem: Problem, estimators: list[Any]) -> Fitted:
    trees = [estimator.tree_ for estimator in estimators]
    least_bytes = _BYTES_FOR_A_TREE_NODE * sum(tree.node_count for tree in trees)
    return Fitted(lambda graph: graph.forest(trees, problem.classes), least_bytes=least_bytes)


def _decision_tree(problem: Problem) -> Fitted:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    tree = problem.estimator(DecisionTreeClassifier, DecisionTreeRegressor, **_tree_settings(problem.method))
    return _trees(problem, [problem.fit(tree)])


def _random_forest(problem: Problem) -> Fitted:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    settings = {"n_estimators": problem.method.trees, "n_jobs": problem.threads, **_tree_settings(problem.method)}
    forest = problem.estimator(RandomForestClassifier, RandomForestRegressor, verbose=2, **settings)
    return _trees(problem, problem.fit(forest, "tree", forest.n_estimators).estimators_)


def _adaboost(problem: Problem) -> Fitted:
    from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    method, trees = problem.method, (DecisionTreeClassifier, DecisionTreeRegressor)
    ensemble = problem.estimator(
        AdaBoostClassifier,
        AdaBoostRegressor,
        estimator=problem.estimator(*trees, max_depth=method.max_depth) if method.max_depth else None,
        n_estimators=method.trees,
        learning_rate=method.learning_rate,
        random_state=method.seed,
    )
    return _converted(problem, problem.fit(ensemble), numbers_for_a_row=ensemble.n_estimators * (problem.classes or 1))


def _gradient_boosting(problem: Problem) -> Fitted:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    method = problem.method
    settings = {"max_iter": method.trees, "learning_rate": method.learning_rate, **_tree_settings(method)}
    if problem.classes and np.bincount(problem.labels).min() < 2:
        # With many rows it holds some of each class back to know when to stop, which a class of one row forbids.
        settings["early_stopping"] = False
    ensemble = problem.estimator(HistGradientBoostingClassifier, HistGradientBoostingRegressor, verbose=2, **settings)
    return _converted(problem, problem.fit(ensemble, "round", ensemble.max_iter))


def _nearest_neighbours(problem: Problem) -> Fitted:
    rows, neighbours = len(problem.labels), problem.method.neighbours or min(_NEIGHBOURS, len(problem.labels))
    if neighbours > rows:
        raise RowmillError(f"neighbours is {neighbours:,}, and there are only {rows:,} training rows")
    return Fitted(
        lambda graph: graph.neighbours(problem.features, problem.labels, neighbours, problem.classes),
        holds_rows=True,
        numbers_for_a_row=max(4 * rows, 2 * neighbours * problem.classes),
        least_bytes=4 * problem.features.size,
    )


def _naive_bayes(problem: Problem, arrays: Arrays | None = None) -> Fitted:
    """Multinomial for words and categories alone, and otherwise Gaussian."""
    from sklearn.naive_bayes import GaussianNB, MultinomialNB

    is_multinomial = all(feature.is_counts for feature in problem.preprocessing.features)
    estimator = MultinomialNB() if is_multinomial else GaussianNB()
    for name, array in (arrays or {}).items():
        setattr(estimator, name, array)
    estimator.partial_fit(problem.features, problem.labels, np.arange(problem.classes))
    counts = ["classes_", "class_count_", *(["feature_count_"] if is_multinomial else ["theta_", "var_"])]
    kept = {name: getattr(estimator, name) for name in counts}
    if is_multinomial:
        layer = _layers([estimator.feature_log_prob_.T], [estimator.class_log_prior_], "probabilities")
        return Fitted(layer.write, kept)
    if not (estimator.var_ > 0).all():
        raise RowmillError("naive_bayes needs a feature that varies among the training rows")
    return _converted(problem, estimator, arrays=kept, numbers_for_a_row=3 * estimator.var_.size)


def _svm(problem: Problem) -> Fitted:
    from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

    method = problem.method
    if method.kernel == "linear":
        estimator = problem.fit(problem.estimator(LinearSVC, LinearSVR, C=method.c, random_state=method.seed))
        return Fitted(_one_layer(estimator, "scores" if problem.classes else "value").write)
    estimator = problem.fit(problem.estimator(SVC, SVR, C=method.c, kernel=method.kernel))
    size = 4 * estimator.support_vectors_.size
    return _converted(problem, estimator, holds_rows=True, numbers_for_a_row=problem.classes**2, least_bytes=size)


def default_kernel(rows: int, has_words: bool) -> str:
    return "linear" if has_words or rows > _MAX_ROWS_FOR_A_DEFAULT_KERNEL else "rbf"


def _network(problem: Problem, **settings: Any) -> Any:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    batch_size = problem.method.batch_size and min(problem.method.batch_size, len(problem.labels))
    return problem.estimator(MLPClassifier, MLPRegressor, batch_size=batch_size, **settings)


def _fitted_network(problem: Problem, network: Any) -> Fitted:
    ending = "probabilities" if problem.classes else "value"
    return _layers(network.coefs_, network.intercepts_, ending, network.activation)


def _neural_network(problem: Problem) -> Fitted:
    method = problem.method
    network = _network(
        problem,
        hidden_layer_sizes=method.layers,
        activation=method.activation,
        max_iter=method.epochs,
        learning_rate_init=method.learning_rate,
        random_state=method.seed,
        verbose=True,
    )
    return _fitted_network(problem, problem.fit(network, "epoch", network.max_iter))


def _resume_layers(problem: Problem, arrays: Arrays) -> Fitted:
    """Go on by gradient descent. A linear model is a network without hidden layers.

    Solving a linear model again would end at the best fit to the new rows alone, whatever it started from.
    """
    method, depths = problem.method, range(sum(name.startswith("weights_") for name in arrays))
    network = _network(
        problem,
        hidden_layer_sizes=[len(arrays[f"biases_{depth}"]) for depth in depths[:-1]],
        activation=str(arrays["activation"]),
        learning_rate_init=method.learning_rate or (0.001 if len(depths) > 1 else 0.01),
        # A plain seed would give every epoch the same order of rows.
        random_state=np.random.RandomState(method.seed),
    )
    classes = {"classes": np.arange(problem.classes)} if problem.classes else {}
    # The first call builds the arrays that the stored ones are copied into.
    network.partial_fit(problem.features[:1], problem.labels[:1], **classes)
    for depth in depths:
        network.coefs_[depth][:] = arrays[f"weights_{depth}"]
        network.intercepts_[depth][:] = arrays[f"biases_{depth}"]
    epochs = method.epochs or _FINE_TUNING_EPOCHS
    for epoch in range(1, epochs + 1):
        network.partial_fit(problem.features, problem.labels)
        problem.on_progress(f"epoch {epoch:,} of {epochs:,}")
    return _fitted_network(problem, network)


ALGORITHMS = {
    "linear_regression": Algorithm(_linear, scales_labels=True, resume=_resume_layers),
    "logistic_regression": Algorithm(_linear, resume=_resume_layers),
    "decision_tree": Algorithm(_decision_tree),
    "random_forest": Algorithm(_random_forest),
    "adaboost": Algorithm(_adaboost),
    "gradient_boosting": Algorithm(_gradient_boosting, takes_sparse=lambda *_: False),
    "nearest_neighbours": Algorithm(_nearest_neighbours, takes_sparse=lambda *_: False),
    "naive_bayes": Algorithm(_naive_bayes, takes_sparse=lambda _, only_counts: only_counts, resume=_naive_bayes),
    "svm": Algorithm(_svm, takes_sparse=lambda method, _: method.kernel in (None, "linear"), scales_labels=True),
    "neural_network": Algorithm(_neural_network, scales_labels=True, resume=_resume_layers),
}
