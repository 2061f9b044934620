"""Every algorithm and kind of column, from columns to an ONNX graph's predictions, beside plain scikit-learn."""

import json
import warnings

import numpy as np
import onnx
import pytest
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from registry.declarations.training import ALGORITHMS as DECLARED
from registry.errors import RowmillError
from registry.learning import specs, training
from registry.learning.algorithms import ALGORITHMS
from registry.learning.models import Model
from registry.learning.reporting import Reporter
from registry.learning.specs import PinnedImageEncoder
from registry.learning.tasks import FeatureChoice, Label, Limits, Method
from tests.harness.training import colour_encoder, png

# skl2onnx reads attributes that scikit-learn has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

LIMITS = Limits(10**9, 10**8, threads=1)
CLASSES, AMOUNT = Label("y", "text", "classification"), Label("y", "real", "regression")
POINTS = np.random.RandomState(0).randn(300, 3) * [1, 10, 100]
NUMBERS = [FeatureChoice(name, "number") for name in "abc"]
TEXTS = [
    f"{verb} my {thing} please, case {n}" for n, (verb, thing) in enumerate([("Lost", "card"), ("pay", "bill")] * 20)
]


def trained(columns, choices, algorithm="logistic_regression", labels=(CLASSES,), reporter=None, limits=LIMITS, **own):
    method, reporter = Method(algorithm, seed=3, **own), reporter or Reporter()
    preprocessing = training.fit_preprocessing(columns, choices, method, reporter)
    return training.train(columns, preprocessing, labels, method, limits, reporter).files


def as_columns(points):
    return dict(zip("abc", points.T, strict=True))


def scaled(regressor):
    return TransformedTargetRegressor(regressor, transformer=StandardScaler())


NETWORK = {"hidden_layer_sizes": [8, 4], "max_iter": 15, "random_state": 3}
PLAIN = {
    "linear_regression": ({}, None, linear_model.LinearRegression()),
    "logistic_regression": ({"c": 3}, linear_model.LogisticRegression(C=3, max_iter=1000), None),
    "decision_tree": ({}, tree.DecisionTreeClassifier(random_state=3), tree.DecisionTreeRegressor(random_state=3)),
    "random_forest": (
        {"trees": 6},
        ensemble.RandomForestClassifier(6, random_state=3),
        ensemble.RandomForestRegressor(6, random_state=3),
    ),
    "adaboost": (
        {"trees": 5},
        ensemble.AdaBoostClassifier(n_estimators=5, random_state=3),
        ensemble.AdaBoostRegressor(n_estimators=5, random_state=3),
    ),
    "gradient_boosting": (
        {"trees": 3},
        ensemble.HistGradientBoostingClassifier(max_iter=3, random_state=3),
        ensemble.HistGradientBoostingRegressor(max_iter=3, random_state=3),
    ),
    "nearest_neighbours": ({}, neighbors.KNeighborsClassifier(), neighbors.KNeighborsRegressor()),
    "naive_bayes": ({}, naive_bayes.GaussianNB(), None),
    "svm": ({}, svm.SVC(), scaled(svm.SVR())),
    "neural_network": (
        {"layers": [8, 4], "epochs": 15},
        neural_network.MLPClassifier(**NETWORK),
        scaled(neural_network.MLPRegressor(**NETWORK)),
    ),
}
CASES = [
    (name, classes) for name, (_, *plain) in PLAIN.items() for classes in (2, 3, 0) if plain[not classes] is not None
]


def test_the_declared_algorithms_are_those_that_exist():
    assert PLAIN.keys() == ALGORITHMS.keys()
    assert {name: each.can_be_continued for name, each in DECLARED.items()} == {
        name: bool(each.resume) for name, each in ALGORITHMS.items()
    }


@pytest.mark.parametrize(("algorithm", "classes"), CASES)
def test_the_graph_predicts_what_scikit_learn_does(algorithm, classes):
    settings, classifier, regressor = PLAIN[algorithm]
    amounts = 500 + 40 * POINTS[:, 0] + POINTS[:, 1] ** 2 / 10
    labels = np.digitize(amounts, [500, 530][: classes - 1]).astype(str) if classes else amounts
    columns = as_columns(POINTS[:200]) | {"y": labels[:200].tolist()}
    files = trained(columns, NUMBERS, algorithm, [CLASSES if classes else AMOUNT], **settings)
    onnx.checker.check_model(files[specs.ONNX_FILE])
    predictions = Model(files).predict(as_columns(POINTS[200:]))
    with warnings.catch_warnings(action="ignore"):
        plain = make_pipeline(StandardScaler(), classifier if classes else regressor).fit(POINTS[:200], labels[:200])
    expected = plain.predict(POINTS[200:]).tolist()
    assert predictions.values["y"] == (expected if classes else pytest.approx(expected, rel=1e-5))
    if classes and algorithm != "svm":
        assert predictions.confidences["y"] == pytest.approx(plain.predict_proba(POINTS[200:]).max(axis=1), abs=1e-4)


def test_words_are_weighed_as_scikit_learn_does():
    model = Model(trained({"t": TEXTS, "y": ["a", "b"] * 20}, [FeatureChoice("t")]))
    others = ["pay pay PAY my card", "", "nothing known", "Lost my bill"]
    (block,), _ = model.preprocessor.blocks({"t": others})
    plain = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(TEXTS).transform(others)
    assert block.toarray() == pytest.approx(plain.toarray())


@pytest.mark.parametrize("algorithm", [name for name in PLAIN if name != "linear_regression"])
def test_every_algorithm_learns_from_text_and_categories(algorithm):
    columns = {"t": TEXTS, "plan": ["free", "pro", None, "team", "pro"] * 8, "y": ["card", "bill"] * 20}
    settings = {"gradient_boosting": {"trees": 3}, "neural_network": {"learning_rate": 0.05, "epochs": 10}}
    files = trained(columns, [FeatureChoice("t"), FeatureChoice("plan")], algorithm, **settings.get(algorithm, {}))
    rows = [{"t": "lost my card please", "plan": "pro"}, {"t": "pay my bill please", "plan": None}]
    assert Model(files).predict_rows(rows).values == {"y": ["card", "bill"]}


def test_one_model_predicts_classes_and_an_amount():
    columns = as_columns(POINTS) | {"y": (POINTS[:, 0] > 0).tolist(), "n": POINTS[:, 1].round().tolist()}
    labels = [CLASSES, Label("n", "integer", None, is_numeric=True)]
    predictions = Model(trained(columns, NUMBERS, "gradient_boosting", labels, trees=40)).predict(
        as_columns(POINTS[:1])
    )
    assert predictions.values == {"y": ["true"], "n": [pytest.approx(4, abs=1)]}


@pytest.mark.parametrize("is_encoded", [False, True])
def test_images_are_read_as_pixels_or_by_an_encoder(is_encoded, tmp_path):
    path = colour_encoder(tmp_path / "colours.onnx")
    encoder = PinnedImageEncoder("colours", str(path), "", 8, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25), None)
    red, blue = (png(np.full((6, 9, 3), colour)) for colour in ([200, 9, 9], [9, 9, 200]))
    choice = FeatureChoice("photo", "image", size=4, image_encoder=encoder if is_encoded else None)
    files = trained({"photo": [red, blue] * 3, "y": ["red", "blue"] * 3}, [choice])
    model = Model(files)
    predictions = model.predict({"photo": ["\\x" + blue.hex(), red[:40], red]})
    assert (model.preprocessor.spec.width, predictions.values["y"]) == (3 if is_encoded else 48, ["blue", None, "red"])
    assert predictions.faults == {1: "photo is no readable PNG, JPEG, WebP, GIF or BMP image"}
    if is_encoded:
        path.write_bytes(path.read_bytes() + b"\0")
        with pytest.raises(RowmillError, match="has changed; put it back"):
            Model(files)


def test_unusable_values_are_marked_and_null_is_filled_only_where_training_saw_it():
    columns = {
        "full": [1, 2, 3, 4],
        "gaps": [1, None, 3, 8],
        "day": ["2025-01-01", "2025-01-02T00:00:00+01:00", "2025-02-01", "2025-03-01"],
        "plan": ["a", "b", "a", "b"],
        "v": ["{1,2}", "[3,4]", [5, 6], [7, 8]],
        "y": ["n", "n", "y", "y"],
    }
    kinds = {"full": "number", "gaps": "number", "day": "time", "plan": None, "v": "vector"}
    model = Model(trained(columns, [FeatureChoice(*choice) for choice in kinds.items()]))
    good = {name: column[3] for name, column in columns.items()}
    changes = [{"gaps": None}, {"plan": "new"}, {"full": None}, {"full": "many"}, {"full": 1e300}, {"day": "soon"}]
    predictions = model.predict_rows([good | change for change in [*changes, {"v": [1]}, {"plan": None}]])
    assert (predictions.values["y"], predictions.unseen) == (["y", "y", *[None] * 6], {"plan": [1]})
    assert predictions.faults == {
        2: "full is NULL",
        3: "full is no finite number, or is too large",
        4: "full is no finite number, or is too large",
        5: "day is no date or time",
        6: "v has 1 number instead of 2",
        7: "plan is NULL",
    }
    assert model.preprocessor.spec.features[1].fill == 3


def test_an_empty_feature_and_unusable_rows_are_left_out_with_a_warning():
    columns = {"a": [1, 2, "x", 4], "empty": [None] * 4, "y": ["n", "n", "y", "y"]}
    files = trained(columns, [FeatureChoice("a", "number"), FeatureChoice("empty")], reporter=(reporter := Reporter()))
    assert [feature["column"] for feature in json.loads(files[specs.PREPROCESSING_FILE])["features"]] == ["a"]
    assert reporter.warnings == [
        "empty is NULL in every training row, so it is left out",
        "training left out 1 row: a is no finite number, or is too large in 1 row",
    ]
    with pytest.raises(RowmillError, match="no feature is left to learn from: empty is NULL in every training row"):
        trained(columns, [FeatureChoice("empty")])


def test_what_cannot_be_learned_or_stored_is_refused():
    columns = as_columns(POINTS) | {"y": ["same"] * 300}
    with pytest.raises(RowmillError, match="the label y has one class in the training rows"):
        trained(columns, NUMBERS)
    columns["y"] = ["a", "b"] * 150
    with pytest.raises(RowmillError, match="at least 7,200 bytes of memory, and the setting max_training_bytes is 100"):
        trained(columns, NUMBERS, limits=Limits(100, 10**8, 1))
    with pytest.raises(RowmillError, match="the setting max_artifact_bytes is 1,000; make it smaller"):
        trained(columns, NUMBERS, "decision_tree", limits=Limits(10**9, 1000, 1))


@pytest.mark.parametrize("algorithm", ["logistic_regression", "linear_regression", "naive_bayes", "neural_network"])
def test_fine_tuning_starts_from_the_model_and_moves_towards_the_new_rows(algorithm):
    def labelled(shift):
        amounts = POINTS[:, 0] - shift
        return amounts * 50 if algorithm == "linear_regression" else np.where(amounts > 0, "high", "low")

    def error(files, shift):
        predicted = np.array(Model(files).predict(as_columns(POINTS)).values["y"])
        wanted = labelled(shift)
        return abs(predicted - wanted).mean() / 50 if algorithm == "linear_regression" else (predicted != wanted).mean()

    def continued(**settings):
        columns = as_columns(POINTS) | {"y": labelled(1).tolist()}
        return training.fine_tune(columns, files, Method(algorithm, **settings), LIMITS, Reporter()).files

    label = AMOUNT if algorithm == "linear_regression" else CLASSES
    settings = {"layers": [8], "learning_rate": 0.05, "epochs": 20} if algorithm == "neural_network" else {}
    files = trained(as_columns(POINTS) | {"y": labelled(0).tolist()}, NUMBERS, algorithm, [label], **settings)
    assert error(continued(epochs=30, learning_rate=0.05), 1) < error(files, 1) * 0.7
    if algorithm != "naive_bayes":
        assert error(continued(epochs=1, learning_rate=1e-6), 0) == pytest.approx(error(files, 0), abs=1e-3)


def test_fine_tuning_adds_no_class():
    files = trained({"t": TEXTS, "y": ["a", "b"] * 20}, [FeatureChoice("t")], "naive_bayes")
    with pytest.raises(RowmillError, match="a class that the model does not know, in 1 row"):
        training.fine_tune({"t": TEXTS[:2], "y": ["a", "c"]}, files, Method("naive_bayes"), LIMITS, Reporter())
