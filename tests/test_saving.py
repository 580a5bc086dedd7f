"""Models and tallies in files."""

import datetime
import zipfile

import numpy as np
import pytest
import xarray as xr
from samples import METHODS, make, reference, sample
from scipy.sparse import csr_array
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import dquant as dq


class Squares(dq.BaseRepresentation):
    def embed(self, X):
        return np.hstack([X, X**2])


class OwnClassifier(naive_bayes.GaussianNB):
    pass


def reloaded(saved, path, **options):
    saved.save(path / "saved.dq")
    return dq.load(path / "saved.dq", **options)


def assert_same_after_loading(quantifier, path, events=None, **options):
    events = sample() if events is None else events
    expected = quantifier.estimate(events)
    loaded = reloaded(quantifier, path, **options)
    xr.testing.assert_identical(loaded.estimate(events), expected)
    assert repr(loaded) == repr(quantifier)
    if quantifier.representation_._mergeable:
        xr.testing.assert_identical(loaded.solve(quantifier.tally(events)), expected)


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["dquant.json"] = change(members["dquant.json"].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("n", [900, 2500])
@pytest.mark.parametrize("method", METHODS)
def test_every_method(method, n, tmp_path):
    assert_same_after_loading(make(method).fit(reference(n=n)), tmp_path)


@pytest.mark.parametrize(
    "quantifier",
    [
        dq.AutoQuantifier(),
        dq.HDy(),
        dq.KDEyML(exact=True),
        dq.Quantifier(dq.DistanceRepresentation("mahalanobis"), "energy"),
        dq.Quantifier(dq.KernelMeanRepresentation("poly")),
        dq.Quantifier(dq.HistogramRepresentation(np.array([3, 5]), features=slice(2)), "topsoe"),
    ],
    ids=lambda quantifier: type(getattr(quantifier, "representation", quantifier)).__name__,
)
def test_other_settings(quantifier, tmp_path):
    known = reference().assign(label=lambda d: ("event", np.array(list("abc"))[d.label]))
    assert_same_after_loading(quantifier.fit(known), tmp_path)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "classifier",
    [
        linear_model.LogisticRegression(),
        ensemble.RandomForestClassifier(3),
        ensemble.HistGradientBoostingClassifier(max_iter=3),
        ensemble.GradientBoostingClassifier(n_estimators=3),
        neighbors.KNeighborsClassifier(),
        neural_network.MLPClassifier(4, "tanh", max_iter=20),
        CalibratedClassifierCV(LinearSVC(), cv=2),
        make_pipeline(preprocessing.QuantileTransformer(n_quantiles=9), naive_bayes.GaussianNB()),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifiers(classifier, n_classes, tmp_path):
    quantifier = dq.GPACC(classifier, cv=2).fit(reference(n_classes))
    assert_same_after_loading(quantifier, tmp_path)


def test_a_frozen_classifier_and_sparse_events(tmp_path):
    X, y = csr_array(reference().features.values.clip(0)), reference().label.values
    frozen = FrozenEstimator(naive_bayes.MultinomialNB().fit(X, y))
    for estimator in (frozen, None):
        assert_same_after_loading(dq.GPACC(estimator).fit(X, y), tmp_path, X[:300])


@pytest.mark.parametrize(
    "quantifier",
    [
        dq.GPACC(OwnClassifier()),
        dq.GPACC(
            make_pipeline(preprocessing.FunctionTransformer(lambda X: X), naive_bayes.GaussianNB())
        ),
        dq.Quantifier(dq.KernelMeanRepresentation("linear"), lambda a, b: ((a - b) ** 2).sum()),
    ],
)
def test_code_is_refused_with_what_to_do(quantifier, tmp_path):
    with pytest.raises(ValueError, match=r"precomputed|built-in"):
        quantifier.fit(reference()).save(tmp_path / "model.dq")
    assert not list(tmp_path.iterdir())


def test_an_own_representation_loads_only_if_trusted(tmp_path):
    assert_same_after_loading(
        dq.Quantifier(Squares()).fit(reference()), tmp_path, trusted=[Squares]
    )
    with pytest.raises(ValueError, match=r"'Squares'.*trusted="):
        dq.load(tmp_path / "saved.dq")


@pytest.mark.parametrize(
    "by",
    [
        None,
        np.arange(600) % 3,
        np.array(["=a", "é\0b", ""], object)[np.arange(600) % 3],
        np.arange(600).astype("M8[h]").astype("M8[D]"),
        np.array([datetime.date(2027, 1, 1 + i % 2) for i in range(600)]),
        ["label", "weight"],
    ],
    ids=["none", "integers", "text", "times", "dates", "two"],
)
def test_tallies(by, tmp_path):
    quantifier = dq.HDx(5).fit(reference())
    events = sample().assign(weight=("event", 1 + np.arange(600) % 2))
    tally = quantifier.tally(events, by=by, where="x0 > -1")
    loaded = reloaded(tally, tmp_path)
    xr.testing.assert_identical(quantifier.solve(loaded + tally), quantifier.solve(tally + tally))


def test_damage_never_loads_as_something_else(tmp_path):
    quantifier, path = dq.GPACC("precomputed").fit(reference(n=60)), tmp_path / "model.dq"
    quantifier.save(path)
    expected, sound = quantifier.estimate(sample()), path.read_bytes()
    refused = 0
    for place in np.random.default_rng(0).integers(len(sound), size=100):
        for data in (sound[:place], sound[:place] + bytes([sound[place] ^ 4]) + sound[place + 1 :]):
            path.write_bytes(data)
            try:
                loaded = dq.load(path)
            except ValueError as error:
                refused += "model.dq is damaged" in str(error)
            else:  # The bit was in a field of the zip that nothing reads.
                xr.testing.assert_identical(loaded.estimate(sample()), expected)
    assert refused > 150


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 2', '"format_version": 3', "Upgrade dquant"),
        ('"Frontend"', '"subprocess.Popen"', "damaged"),
        ('"seed", "name"', '"name", "seed"', "no longer gives the scores"),
    ],
)
def test_what_a_file_may_not_say(old, new, message, tmp_path):
    dq.GPACC().fit(reference()).save(tmp_path / "model.dq")
    rewrite(tmp_path / "model.dq", lambda text: text.replace(old, new))
    with pytest.raises(ValueError, match=message):
        dq.load(tmp_path / "model.dq")


def test_saving_replaces_only_its_own_kind(tmp_path, monkeypatch):
    quantifier, path = dq.HDx(5).fit(reference()), tmp_path / "model.dq"
    (tmp_path / "events.csv").write_text("x\n1\n")
    quantifier.save(path)
    for saved, target in (
        (quantifier, tmp_path / "events.csv"),
        (quantifier.tally(sample()), path),
    ):
        with pytest.raises(FileExistsError):
            saved.save(target)

    def full(*args):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*model.dq"):
        patch.setattr("os.fsync", full)
        dq.HDx(7).fit(reference()).save(path)
    assert dq.load(path).fingerprint_ == quantifier.fingerprint_
    assert len(list(tmp_path.iterdir())) == 2
