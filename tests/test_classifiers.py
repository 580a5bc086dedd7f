"""Training and scoring."""

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from samples import reference, sample
from scipy import sparse
from sklearn import config_context, ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import dquant as dq
from dquant.mixture.network import as_network
from dquant.mixture.trees import Trees


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", [LogisticRegression(), MLPClassifier((5, 4), max_iter=20)])
def test_networks_equal_scikit_learn(model, n_classes):
    known = reference(n_classes)
    X = known.features.values.astype(float) * 5 + 3
    for each in (model, make_pipeline(StandardScaler(), model)):
        each.fit(X, known.label)
        assert_allclose(as_network(each)(X), each.predict_proba(X), atol=1e-13)


@pytest.mark.parametrize("memoriser", [DecisionTreeClassifier(), KNeighborsClassifier(1)])
@pytest.mark.parametrize("max_train", [None, 600])
def test_a_classifier_that_memorises_adds_no_bias_even_with_repeated_rows(memoriser, max_train):
    known = reference(2, 10_000).isel(event=np.tile(np.arange(10_000), 2)).sortby("label")
    fitted = dq.DyS(memoriser, max_train=max_train).fit(known)
    assert_allclose(fitted.predict(sample((0.05, 0.95), 20_000)), [0.05, 0.95], atol=0.035)
    assert not hasattr(memoriser, "classes_")
    assert memoriser.get_params().get("random_state") is None


def test_training_is_bounded_and_stratified_but_templates_use_everything():
    known = dq.simulate(60_000, [0.999, 0.001], n_features=3)
    fitted = dq.HDy(GaussianNB(), max_train=1000).fit(known)
    sizes = np.bincount(known.label)
    seen = sum(model.class_count_ for model in fitted._frontend.scorer.models) / 4
    assert 900 < seen[0] < 1100
    assert seen[1] == sizes[1]
    assert list(fitted.representation_.class_tally_["n_events"]) == list(sizes)


def test_a_frozen_classifier_equals_its_own_posteriors():
    known, events = reference(), sample()
    table, new = (
        pd.DataFrame(d.features.values, columns=[*"abc"]).astype(float) for d in (known, events)
    )
    model = GaussianNB().fit(table, known.label)
    fitted = dq.HDy(FrozenEstimator(model)).fit(table[[*"cab"]], known.label)
    given = dq.HDy("precomputed").fit(model.predict_proba(table), known.label)
    expected = given.predict(model.predict_proba(new))
    assert_allclose(fitted.predict(new[[*"bca"]]), expected)
    assert_allclose(fitted.aggregate(model.predict_proba(new)), expected)
    assert_allclose(given.predict(model.predict_proba(new).astype("float32")), expected, atol=1e-3)
    with pytest.raises(ValueError, match="classes lack 3"):
        dq.HDy(FrozenEstimator(model)).fit(table, known.label + 1)


def test_classifiers_that_agree_on_the_reference_alone_do_not_share_scores():
    X, y = [[0.0], [0.1], [1.0], [1.1]], [0, 0, 1, 1]
    trees = {
        cut: DecisionTreeClassifier().fit([[cut - 0.1], [cut + 0.1]], [0, 1]) for cut in (0.3, 0.8)
    }
    fitted = {cut: dq.CC(FrozenEstimator(tree)).fit(X, y) for cut, tree in trees.items()}
    assert_allclose(dq.estimate([[0.5]], fitted).fraction, [[0, 1], [1, 0]])


def test_a_pipeline_can_choose_columns_by_name():
    model = make_pipeline(make_column_transformer((StandardScaler(), ["x0", "x2"])), GaussianNB())
    known = reference(2).assign(weight=("event", np.linspace(1, 2, 900)))
    events = sample((0.2, 0.8))
    fitted = dq.DyS(model).fit(known)
    assert_allclose(fitted.predict(events), [0.2, 0.8], atol=0.15)


def test_sparse_equals_dense():
    known = reference()
    X, new = known.features.values.clip(0), sample().features.values.clip(0)
    model = DecisionTreeClassifier(max_depth=3)
    expected = dq.DyS(model).fit(X, known.label).predict(new)
    fitted = dq.DyS(model).fit(scipy.sparse.csc_matrix(X), known.label)
    assert_allclose(fitted.predict(scipy.sparse.coo_array(new)), expected)
    assert_allclose(dq.DyS().fit(scipy.sparse.csr_array(X), known.label).predict(new).sum(), 1)
    new[44, 1] = np.nan
    with pytest.raises(ValueError, match="event 44"):
        fitted.predict(scipy.sparse.csr_array(new))
    with pytest.raises(TypeError, match="toarray"):
        dq.HDx().fit(scipy.sparse.csr_array(X), known.label)


@pytest.mark.parametrize("method", [dq.EMQ, dq.KDEyML, dq.HDy, dq.GACC, dq.AutoQuantifier])
def test_a_class_of_tiny_weight_is_still_learned(method):
    known, events = reference(2), sample((0.8, 0.2))
    skewed = method().fit(known, sample_weight=np.where(known.label, 1e-6, 1))
    assert_allclose(skewed.predict(events), method().fit(known).predict(events), atol=0.005)


def test_many_categories_are_learned():
    rng = np.random.default_rng(0)
    y, new = rng.integers(0, 2, 12_000), rng.random(5000) < 0.2
    X, Z = (2 * rng.integers(0, 150, len(k)) + (k ^ (rng.random(len(k)) < 0.15)) for k in (y, new))
    assert_allclose(dq.EMQ(DecisionTreeClassifier()).fit(X, y).predict(Z), [0.8, 0.2], atol=0.04)


def test_a_categorical_feature_is_learned():
    X, y = np.repeat([0, 1, 0, 1], [90, 10, 20, 80]), np.repeat([0, 1], 100)
    assert_allclose(dq.HDy().fit(X, y).predict(np.repeat([0, 1], [34, 66])), [0.2, 0.8])


def test_one_score_column_stands_for_two_classes():
    known, events = reference(2), sample((0.2, 0.8))
    fitted = dq.GHDy("precomputed").fit(known.posteriors.values[:, 1], known.label)
    expected = dq.GHDy("precomputed").fit(known).predict(events)
    assert_allclose(fitted.predict(events.posteriors.values[:, 1]), expected)
    assert_allclose(fitted.predict(events.sel(component=[1])), expected)
    assert_allclose(fitted.predict(pd.DataFrame({"score": events.posteriors[:, 1]})), expected)
    with pytest.raises(ValueError, match="second class"):
        fitted.predict(events.sel(component=[0]))


def test_bad_classifiers_and_posteriors_are_explained():
    known = reference()
    with pytest.raises(ValueError, match="CalibratedClassifierCV"):
        dq.HDy(LinearSVC()).fit(known)
    with pytest.raises(ValueError, match="Class 2 has one event"):
        dq.HDy().fit(known.drop_isel(event=np.flatnonzero(known.label == 2)[1:]))
    with pytest.raises(ValueError, match="limit is 1,000 classes"):
        dq.HDy().fit(np.zeros((5000, 1)), np.linspace(0, 1, 5000))
    fitted = dq.HDy("precomputed", nan_policy="omit").fit(known)
    known.posteriors[3] = np.nan
    known.posteriors[654] = 0.6
    for call in (fitted.predict, fitted.fit):
        with pytest.raises(ValueError, match=r"sums to 1\.8 at event 654"):
            call(known)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        ensemble.RandomForestClassifier(5),
        ensemble.ExtraTreesClassifier(5, max_depth=4),
        ensemble.GradientBoostingClassifier(n_estimators=5),
        ensemble.HistGradientBoostingClassifier(max_iter=5),
    ],
    ids=lambda model: type(model).__name__,
)
def test_trees_as_arrays_score_as_scikit_learn_does(model, n_classes):
    known, X = reference(n_classes), sample().features.values
    model.fit(known.features.values, known.label.values)
    scorer = dq.GPACC(FrozenEstimator(model)).fit(known)._frontend.scorer
    assert isinstance(scorer.models[0], Trees)
    np.testing.assert_allclose(scorer.score(X), model.predict_proba(X), atol=1e-14)


@pytest.mark.parametrize("width", [2, 4])
def test_a_frozen_model_of_another_width_is_refused(width):
    X, y = reference().features.values, reference().label.values
    frozen = FrozenEstimator(DecisionTreeClassifier().fit(np.hstack([X, X])[:, :width], y))
    with pytest.raises(ValueError, match=f"trained on {width} features"):
        dq.PCC(frozen).fit(X, y)


def test_trees_take_sparse_events():
    X, y = reference().features.values.clip(0), reference().label.values
    fitted, many = dq.PCC(DecisionTreeClassifier()).fit(X, y), np.tile(X, (15, 1))
    np.testing.assert_array_equal(fitted.predict(sparse.csr_array(many)), fitted.predict(many))


@pytest.mark.parametrize("method", [dq.GPACC, dq.AutoQuantifier])
def test_wide_and_sparse_events_score_as_narrow_ones_do(method, monkeypatch):
    known, X = reference(n=300), sample().features.values
    expected = method().fit(known).predict(X)
    monkeypatch.setattr("dquant.mixture.network.WIDEST_COMPILED", 0)
    fitted = method().fit(known)
    for each in (X, sparse.csr_array(X)):
        assert_allclose(fitted.predict(each), expected, atol=1e-9)


def labelled_table(n=600):
    known = reference(2, n)
    return known.features.to_pandas().astype(float), known.label.values


def test_names_reach_a_pipeline_within_a_search():
    X, y = labelled_table()
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["x1"])), GaussianNB())
    search = GridSearchCV(pipeline, {"gaussiannb__var_smoothing": [1e-9]}, cv=2)
    assert_allclose(dq.PCC(search).fit(X, y).predict(X), dq.PCC(pipeline).fit(X, y).predict(X))
    frozen = CalibratedClassifierCV(FrozenEstimator(LogisticRegression().fit(X, y)))
    with pytest.raises(ValueError, match="same order"):
        dq.PCC(frozen).fit(X.iloc[:, ::-1], y)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: GridSearchCV(model, {"tol": [model.tol]}, cv=2),
        lambda model: GridSearchCV(make_pipeline(model), {}, cv=2),
        lambda model: ensemble.VotingClassifier([("a", model), ("b", "drop")], voting="soft"),
    ],
)
def test_weights_reach_a_wrapped_classifier(wrap):
    X, y = labelled_table()
    found, expected = (
        dq.PCC(model).fit(X, y, 1 + 8 * y).predict(X)
        for model in (wrap(LogisticRegression()), LogisticRegression())
    )
    assert_allclose(found, expected)


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_metadata_routing(scheduler):
    X, y = labelled_table()
    expected = dq.PCC().fit(X, y, 1 + 8 * y).predict(X)
    with config_context(enable_metadata_routing=True), dask.config.set(scheduler=scheduler):
        pipeline = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            LogisticRegression().set_fit_request(sample_weight=True),
        )
        for model in (pipeline, None):
            assert_allclose(dq.PCC(model).fit(X, y, 1 + 8 * y).predict(X), expected)


def test_transform_output_holds_in_other_threads():
    X, y = labelled_table()
    by_name = make_column_transformer(("passthrough", ["x1"]))
    with config_context(transform_output="pandas"):
        fitted = dq.PCC(make_pipeline(StandardScaler(), by_name, GaussianNB())).fit(X, y)
        expected = fitted.predict(X)
    assert_allclose(fitted.predict(reference(2, 600).chunk(event=100)), expected)


def test_a_frozen_classifier_may_be_trained_further():
    X, y = labelled_table()
    model = GaussianNB().fit(X, y)
    fitted = dq.GACC(FrozenEstimator(model)).fit(X, y)
    before = fitted.predict(X[y == 1])
    model.fit(X, 1 - y)
    assert_allclose(fitted.predict(X[y == 1]), before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_perceptron_of_several_labels_is_no_softmax():
    X, y = labelled_table()
    assert as_network(MLPClassifier((3,), max_iter=2).fit(X, np.eye(2)[y])) is None


def test_a_generator_as_seed_gives_the_same_fit():
    models = [DecisionTreeClassifier(random_state=np.random.RandomState(0)) for _ in range(2)]
    fits = [dq.GACC(model).fit(*labelled_table()) for model in models]
    assert fits[0].fingerprint_ == fits[1].fingerprint_
