"""scikit-learn's models as skl2onnx writes them, and the rest of `ai.onnx.ml`, against ONNX Runtime."""

import luffer
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import ensemble, impute, linear_model, naive_bayes, preprocessing, svm, tree
from sklearn.feature_extraction import DictVectorizer, text
from sklearn.pipeline import make_pipeline

onnxruntime.set_default_logger_severity(4)
onnxruntime.disable_telemetry_events()
pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
X, FRESH = RNG.standard_normal((2, 150, 5), np.float32)
Y = X[:, 0] * X[:, 1] + X[:, 2]
LABELS = {
    "two": np.where(Y > 0, 7, 3),
    "four": np.digitize(Y, [-1, 0, 1]),
    "words": np.array(["low", "größer", "high"])[np.digitize(Y, [-0.5, 0.5])],
}


def assert_same(found, expected):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert found == pytest.approx(expected, abs=1e-4)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def check(tmp_path, model, *calls):
    onnx.save(model, path := tmp_path / "model.onnx")
    peer = onnxruntime.InferenceSession(path)
    for settings in [{"mode": "strict"}, {"mode": "off"}, {"mode": "strict", "dynamic": ["X"]}]:
        if "dynamic" in settings and not isinstance(calls[0], np.ndarray):
            continue
        session = luffer.Session(path, **settings)
        for x in calls:
            assert_same(session.run([x]), peer.run(None, {"X": x}))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "make",
    [
        lambda: ensemble.RandomForestClassifier(7, random_state=0),
        lambda: ensemble.GradientBoostingClassifier(n_estimators=5),
        lambda: tree.DecisionTreeClassifier(),
        lambda: make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        lambda: svm.LinearSVC(),
        lambda: svm.SVC(probability=True, random_state=0),
        lambda: svm.SVC(kernel="poly"),
        lambda: naive_bayes.GaussianNB(),
    ],
)
def test_classifiers(tmp_path, make, labels):
    check(tmp_path, to_onnx(make().fit(X, LABELS[labels]), X[:1]), FRESH, FRESH[:1], FRESH[:37])


@pytest.mark.parametrize(
    ("make", "y"),
    [
        (lambda: ensemble.ExtraTreesRegressor(5), np.stack([Y, -Y, Y * Y], 1)),
        (lambda: ensemble.GradientBoostingRegressor(n_estimators=9), Y),
        (lambda: ensemble.IsolationForest(n_estimators=3), None),
        (lambda: linear_model.Ridge(), np.stack([Y, -Y], 1)),
        (lambda: svm.SVR(kernel="sigmoid"), Y),
        (lambda: svm.OneClassSVM(), None),
        (lambda: make_pipeline(preprocessing.Normalizer("l1"), preprocessing.Binarizer(threshold=0.1)), None),
    ],
)
def test_regressors_and_transforms(tmp_path, make, y):
    check(tmp_path, to_onnx(make().fit(X, y), X[:1], target_opset={"": 18, "ai.onnx.ml": 3}), FRESH, FRESH[:9])


def test_missing_values_are_imputed(tmp_path):
    holes = np.where(RNG.random(X.shape) < 0.2, np.nan, X)
    check(tmp_path, to_onnx(impute.SimpleImputer().fit(holes), X[:1]), holes)


@pytest.mark.parametrize("categories", [np.array([5, -2, 900, 3]), np.array(["a", "", "ü", "long"], object)])
def test_categories(tmp_path, categories):
    seen, asked = categories[RNG.integers(0, 3, (40, 2))], categories[RNG.integers(0, 4, (9, 2))]
    check(tmp_path, to_onnx(preprocessing.OneHotEncoder(handle_unknown="ignore").fit(seen), seen[:1]), asked)
    check(tmp_path, to_onnx(preprocessing.OrdinalEncoder().fit(seen), seen[:1]), seen)


def test_text(tmp_path):
    lines = np.array(["The cat sat", "a dog sat on the cat", "Dogs, cats and DOGS", "nothing known"], object)
    model = make_pipeline(text.TfidfVectorizer(ngram_range=(1, 2)), linear_model.LogisticRegression())
    types, options = [("X", StringTensorType([None]))], {text.TfidfVectorizer: {"locale": "C.UTF-8"}}
    check(tmp_path, to_onnx(model.fit(lines[:3], ["x", "y", "z"]), initial_types=types, options=options), lines)


def test_dicts(tmp_path):
    types = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    model = to_onnx(DictVectorizer().fit([{"a": 1, "b": 2}, {"c": 3}]), initial_types=types)
    check(tmp_path, model, {"c": 0.5, "a": 4.0, "unknown": 1.0})


def random_trees(depth, targets):
    """Every mode, with NaN going either way. Below the first levels, a tree is a chain."""
    modes = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
    nodes, votes = [], []
    for number in range(6):
        pending, count = [(0, 0)], 1
        while pending:
            node, level = pending.pop()
            if level == depth:
                nodes.append((number, node, 0, "LEAF", 0.0, 0, 0, 0))
                votes.extend((number, node, target, RNG.normal()) for target in range(targets))
                continue
            mode, threshold = (RNG.choice(modes), float(RNG.integers(-2, 3))) if level < 4 else ("BRANCH_LT", 9.0)
            nodes.append((number, node, RNG.integers(3), mode, threshold, count, count + 1, RNG.integers(2)))
            pending += [(count, level + 1), (count + 1, level + 1 if level < 4 else depth)]
            count += 2
    fields = "treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true"
    attributes = {f"nodes_{name}": list(column) for name, column in zip(fields.split(), zip(*sorted(nodes)))}
    fields = "treeids nodeids ids weights"
    return attributes | {f"target_{name}": list(column) for name, column in zip(fields.split(), zip(*votes))}


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("depth", "targets"), [(0, 1), (4, 1), (4, 3), (70, 1)])
def test_every_kind_of_branch(tmp_path, aggregate, depth, targets):
    attributes = random_trees(depth, targets) | {"aggregate_function": aggregate, "n_targets": targets}
    node = helper.make_node("TreeEnsembleRegressor", ["X"], ["y"], domain="ai.onnx.ml", **attributes)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])] for name in ("X", "y")]
    model = helper.make_model(
        helper.make_graph([node], "trees", *ports), opset_imports=[helper.make_opsetid("ai.onnx.ml", 3)], ir_version=9
    )
    check(tmp_path, model, RNG.choice(np.float32([-2, -1, -0.0, 0, 0.5, 1, 2, np.nan, np.inf, -np.inf]), (300, 3)))


def test_sequences_and_optionals_are_lists_and_none(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        g (seq(float[N]) xs, optional(float[N]) extra) => (seq(float[N]) all) {
            has = OptionalHasElement(extra)
            all = If(has) <
                then_branch = a () => (seq(float[N]) more) {
                    item = OptionalGetElement(extra)
                    twice = Add(item, item)
                    more = SequenceInsert(xs, twice)
                },
                else_branch = b () => (seq(float[N]) same) { same = Identity(xs) }
            >
        }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    session, xs = luffer.Session(path, "strict"), [np.float32([1, 2]), np.float32([3])]
    assert [port.type for port in session.inputs] == ["sequence<f32[N]>", "optional<f32[N]>"]
    assert_same(session.run({"xs": xs})["all"], xs)
    assert_same(session.run([[], np.float32([4])])[0], [np.float32([8])])
    with pytest.raises(luffer.Error, match=r"input 'xs': item 0: expected f32"):
        session.run([[np.float64([1])], None])
