"""What the pictures draw, read back from their axes."""

import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from scipy.special import expit, softmax
from scipy.stats import chi2

import dquant as dq
from dquant.mixture.auto import ScoreRepresentation

pytest.importorskip("matplotlib")
from matplotlib import dates, pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

P = "precomputed"
ODD = ["$x^$", "<b>x</b>", "_hidden"]


def events(n, fractions, seed, classes=None, gap=2.0):
    rng, k = np.random.default_rng(seed), len(fractions)
    codes = rng.choice(k, n, p=fractions)
    x = rng.normal(size=(n, 2)) + np.outer(codes, [gap, 0])
    classes = np.array(classes or range(k))
    posteriors = softmax(-0.5 * (x[:, :1] - gap * np.arange(k)) ** 2, axis=1)
    return xr.Dataset(
        {
            "features": (("event", "feature"), x),
            "posteriors": (("event", "component"), posteriors),
            "label": ("event", classes[codes]),
        },
        {"component": classes, "feature": ["mass", "noise"]},
    )


class Moments(dq.BaseRepresentation):
    def embed(self, X):
        return np.hstack([X, X**2])


REFERENCE, SAMPLE = events(900, [0.5, 0.5], 0), events(1500, [0.8, 0.2], 1)


def fresh():
    return Figure(figsize=(8, 4.8), layout="constrained").subplots()


def data_of(ax):
    return ax.containers[0].lines[0].get_ydata().astype(float)


def pulls_of(ax):
    return np.array([bar.get_height() for bar in ax.figure.axes[-1].containers[0]])


def lines(ax, label):
    return [line.get_xydata() for line in ax.lines if line.get_label() == f"_{label}"]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def hdx():
    return dq.HDx([10, 20]).fit(REFERENCE)


@pytest.fixture(scope="module")
def auto():
    return dq.AutoQuantifier(P).fit(REFERENCE)


@pytest.fixture(scope="module")
def three():
    quantifier = dq.GPACC(P).fit(events(900, [1 / 3] * 3, 0, ODD))
    return quantifier, quantifier.tally(events(900, [0.5, 0.3, 0.2], 1, ODD))


def test_mixture_stacks_the_classes_under_the_groups_histogram(hdx):
    day, weight = np.arange(1500) % 3, np.linspace(1, 3, 1500)
    tally = hdx.tally(SAMPLE, weight, by=day)
    ax = dq.plots.mixture(hdx, tally, group=1, column="noise", bins=10, ax=fresh())
    edges = hdx.representation_.edges_[1][0]
    x, w = SAMPLE.features.values[day == 1, 1].clip(*edges[[0, -1]]), weight[day == 1]
    np.testing.assert_allclose(data_of(ax), np.histogram(x, edges, weights=w)[0])
    rare, common, total = (patch.get_data() for patch in ax.patches)
    own = np.histogram(REFERENCE.features.values[REFERENCE.label == 1, 1], edges)[0]
    expected = hdx.solve(tally)["yield"].values[1, 1] * own / own.sum()
    np.testing.assert_allclose(rare.values, expected)
    np.testing.assert_allclose(common.values, total.values)
    assert data_of(dq.plots.mixture(hdx, tally, ax=fresh())).sum() == pytest.approx(weight.sum())


def test_the_default_method_shows_soft_bins_of_the_odds(auto):
    ax = dq.plots.mixture(auto, auto.tally(SAMPLE), ax=fresh())
    posteriors = auto.representation_.recalibration_(SAMPLE.posteriors.values)
    log_odds = np.log(posteriors[:, 1] / posteriors[:, 0])
    above = expit(log_odds[:, None] - np.log(ax.patches[0].get_data().edges[1:-1])).sum(axis=0)
    np.testing.assert_allclose(data_of(ax), -np.diff([1500, *above, 0]), atol=1e-6)


@pytest.mark.parametrize(
    "method",
    [dq.HDy(P), dq.TemplateFit(P), dq.KDEyML(P), dq.KDEyHD(P), dq.EMQ(P), dq.GACC(P)],
    ids=lambda method: type(method).__name__,
)
def test_bins_share_out_all_events_and_each_class(method):
    method.fit(REFERENCE)
    ax = dq.plots.mixture(method, method.tally(SAMPLE), ax=fresh())
    assert data_of(ax).sum() == pytest.approx(1500, rel=0.05)
    assert np.isnan(pulls_of(ax)).all() == isinstance(method, dq.GACC)
    assert not (np.abs(pulls_of(ax)) > 4).any()
    ax = dq.plots.descriptors(method, ax=fresh())
    drawn = [p.get_data().values for p in ax.patches] or [line.get_ydata() for line in ax.lines]
    np.testing.assert_allclose(np.sum(drawn, axis=1), [1, 1], rtol=0.1)


@pytest.mark.parametrize(
    "method", [dq.EDx(), dq.MMD_RKHS(), dq.Quantifier(Moments())], ids=["EDx", "MMD", "own"]
)
def test_other_descriptors_are_drawn_as_they_are(method):
    fitted = method.fit(REFERENCE).representation_
    data = data_of(dq.plots.mixture(method, method.tally(SAMPLE), ax=fresh()))
    np.testing.assert_allclose(data, fitted.transform(SAMPLE)[: len(data)], atol=1e-8)
    drawn = [line.get_ydata() for line in dq.plots.descriptors(fitted, ax=fresh()).lines]
    np.testing.assert_allclose(drawn, fitted.class_representations_[:, : len(data)], atol=1e-8)


@pytest.mark.parametrize(
    ("method", "n_reference", "n", "weighted"),
    [
        (dq.TemplateFit(P), 1000, 20_000, False),  # The reference's noise dominates.
        (dq.TemplateFit(P), 3000, 1000, True),
        (dq.Quantifier(ScoreRepresentation(flexible=False), estimator=P), 1500, 4000, True),
        (dq.Quantifier(Moments()), 1500, 1500, True),
    ],
)
def test_pulls_of_a_true_mixture_are_about_unit_normal(method, n_reference, n, weighted):
    from dquant.plots.residuals import Fit
    from dquant.plots.views import view_of

    rng, pulls = np.random.default_rng(0), []
    for seed in range(25):
        weights = [
            rng.exponential(size=size) - 0.1 if weighted else None for size in (n_reference, n)
        ]
        method.fit(events(n_reference, [0.5, 0.5], 100 + seed), sample_weight=weights[0])
        fit = Fit(method, method.tally(events(n, [0.7, 0.3], seed), weights[1]), None)
        pulls.append(fit.errors_and_pulls(view_of(method.representation_, None, None))[1])
    assert abs(np.nanmean(pulls)) < 0.2
    assert 0.8 < np.nanstd(pulls) < 1.15
    assert np.nanmax(np.abs(pulls)) < 4.2


def test_a_poor_fit_shows_in_the_pulls_and_the_title(hdx):
    ax = dq.plots.mixture(
        hdx, hdx.tally(SAMPLE.features + np.array([0, 1])), column="noise", ax=fresh()
    )
    assert pulls_of(ax)[:10].min() < -4 < 4 < pulls_of(ax)[10:].max()
    assert "poor fit" in ax.get_title("left")


def test_a_fraction_of_1e_4_is_within_view():
    quantifier = dq.HDx([20]).fit(events(4000, [0.5, 0.5], 0, gap=9))
    tally = quantifier.tally(events(100_000, [1 - 1e-4, 1e-4], 1, gap=9))
    ax = dq.plots.mixture(quantifier, tally, ax=fresh())
    assert ax.get_yscale() == "log"
    assert ax.get_ylim()[0] < ax.patches[0].get_data().values.max() / 3
    ax = dq.plots.fractions(quantifier.solve(tally), ax=fresh())
    assert ax.get_xscale() == "log"
    assert 1e-6 < ax.get_xlim()[0] < lines(ax, "fraction")[0][1, 0] < 3e-4


def test_fractions_over_time_mark_limits_poor_fits_and_gaps():
    days = np.arange("2027-01-01", "2027-01-05", dtype="M8[D]").astype("M8[ns]")
    columns = {"fraction": [0.2, 0, 0.4, np.nan], "lower": [0.1, 0, 0.3, np.nan]}
    columns["upper"] = [0.3, 0.05, 0.5, np.nan]
    result = xr.Dataset({name: ("day", each) for name, each in columns.items()}, {"day": days})
    result = result.assign_coords(component="signal")
    result["status"] = "day", ["ok", "boundary", "poor_fit", "empty"]
    ax, x = dq.plots.fractions(result, ax=fresh()), dates.date2num(days)
    np.testing.assert_array_equal(lines(ax, "fraction")[0].T, [x, [0.2, np.nan, 0.4, np.nan]])
    np.testing.assert_array_equal(ax.collections[0].get_segments()[2], [[x[2], 0.3], [x[2], 0.5]])
    np.testing.assert_array_equal(lines(ax, "upper limit"), [[[x[1], 0.05]]])
    np.testing.assert_array_equal(lines(ax, "poor fit"), [[[x[2], 0.4]]])
    assert lines(ax, "no answer")[0][:, 0] == [x[3]]
    assert legend_of(ax) == ["poor fit", "upper limit", "no answer"]


def test_methods_and_a_second_key_become_series(hdx, auto):
    i = np.arange(1500)
    sample = SAMPLE.assign(site=("event", np.array(["a", "b"])[i % 2]), run=("event", i % 5))
    result = dq.estimate(sample, {"HDx": hdx, "auto": auto}, by=["site", "run"])
    ax = dq.plots.fractions(result, components=[1], ax=fresh())
    assert legend_of(ax)[-2] == "method, site = auto, a"
    x, y = lines(ax, "fraction")[2].T
    np.testing.assert_array_equal(y, result.fraction.values[1, 0, :, 1])
    np.testing.assert_array_equal(x.round(), range(5))


def test_thousands_of_groups_keep_their_points_and_their_extremes():
    values = np.random.default_rng(0).uniform(0.3, 0.4, (30_000, 1))
    fraction = xr.DataArray(values, {"run": range(30_000), "component": ["a"]})
    upper = (fraction + 0.1).where(fraction.run != 12_345, 0.9)
    result = xr.Dataset({"fraction": fraction, "lower": fraction - 0.1, "upper": upper})
    ax = dq.plots.fractions(result, ax=fresh())
    bars = np.array(ax.collections[0].get_segments())
    assert len(bars) <= 2000
    assert bars[:, 1, 1].max() == 0.9
    np.testing.assert_array_equal(lines(ax, "fraction")[0][:, 1], values[:, 0])


def test_26_classes_have_their_own_colours_and_labels():
    names = [f"class {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    reference = events(1300, [1 / 26] * 26, 0, names)
    quantifier = dq.GPACC(P).fit(reference)
    ax = dq.plots.mixture(quantifier, quantifier.tally(reference), ax=fresh())
    colours = np.array([to_rgb(patch.get_facecolor()) for patch in ax.patches[:26]])
    assert min(np.linalg.norm(a - b) for a, b in combinations(colours, 2)) > 0.15
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 <= box.x0 < box.x1 <= ax.figure.bbox.x1
    ticks = [label.get_window_extent() for label in ax.figure.axes[1].get_xticklabels()]
    assert len(ticks) == 26
    assert not any(a.overlaps(b) for a, b in combinations(ticks, 2))
    mesh = dq.plots.descriptors(quantifier, ax=fresh()).collections[0]
    np.testing.assert_allclose(mesh.get_array(), quantifier.representation_.templates_)


def test_odd_labels_stay_text(three):
    ax = dq.plots.descriptors(three[0], ax=fresh())
    ax.figure.draw_without_rendering()  # As a formula, the first name would raise.
    assert legend_of(ax) == [r"\$x^\$", "<b>x</b>", "_hidden"]
    dq.plots.fractions(three[0].solve(three[1]), ax=fresh()).figure.draw_without_rendering()


@pytest.mark.parametrize("level", [0.68, 0.99])
def test_a_profile_crosses_each_level_at_that_interval(hdx, level):
    tally = hdx.tally(SAMPLE)
    x, y = dq.plots.profile(hdx, tally, ax=fresh()).lines[0].get_xydata().T
    result, height, best = hdx.solve(tally, level=level), chi2.ppf(level, 1), y.argmin() + 1
    crossings = (
        np.interp(height, y[:best][::-1], x[:best][::-1]),
        np.interp(height, y[best:], x[best:]),
    )
    np.testing.assert_allclose(crossings, [result.lower[1], result.upper[1]], rtol=1e-3)


def test_a_region_is_the_covariances_ellipse(three):
    result = three[0].solve(three[1])
    ax = dq.plots.region(result, ODD[2], ODD[0], level=0.9, ax=fresh())
    offsets = ax.patches[0].get_xy() - result.fraction.values[[2, 0]]
    precision = np.linalg.inv(result.covariance.values[np.ix_([2, 0], [2, 0])])
    np.testing.assert_allclose(np.sum(offsets @ precision * offsets, axis=1), chi2.ppf(0.9, 2))


def test_closure_draws_either_report():
    ratios = dq.ratios_from_posteriors(REFERENCE, [0.3, 0.7])
    report = dq.ratio_closure_report(ratios)
    ax = dq.plots.closure(report, ax=fresh())
    np.testing.assert_allclose(
        ax.containers[0].lines[0].get_xdata().astype(float), report.normalizers
    )
    assert legend_of(ax)[1:] == ["off by over 3 errors"]
    binned = dq.binned_closure_report(ratios, REFERENCE.label)
    drawn = [line.get_ydata() for line in dq.plots.closure(binned, ax=fresh()).lines]
    np.testing.assert_array_equal(drawn, binned.pull)


def test_an_evaluation_sets_estimates_against_the_truth(hdx, auto):
    found = dq.evaluate({"HDx": hdx, "auto": auto}, SAMPLE, n_samples=8, sample_size=100)
    ax = dq.plots.evaluation(found, components=1)
    assert pyplot.fignum_exists(ax.figure.number)
    pyplot.close(ax.figure)
    pair = [found.true.values[:, 1], found.fraction.values[1, :, 1]]
    np.testing.assert_array_equal(ax.lines[1].get_xydata().T, pair)
    assert legend_of(ax)[1] == f"auto: {found.absolute_error[1].mean().item():.2g}"


def test_what_cannot_be_drawn_says_why(hdx, auto):
    tally, plots = hdx.tally(SAMPLE), dq.plots
    counting, passes = dq.CC(P).fit(REFERENCE), dq.EMQ(P, exact=True).fit(REFERENCE)
    for message, draw in {
        "quantifier.tally": lambda: plots.mixture(hdx, SAMPLE),
        "differently fitted": lambda: plots.mixture(auto, tally),
        "not grouped": lambda: plots.mixture(hdx, tally, group=1),
        "'mass', 'noise'": lambda: plots.mixture(hdx, tally, column="pt"),
        "10, 20": lambda: plots.descriptors(hdx, bins=7),
        "sample is empty": lambda: plots.mixture(hdx, hdx.tally(SAMPLE, np.zeros(1500))),
        "adjusting method": lambda: plots.profile(counting, counting.tally(SAMPLE)),
        "has no tally": lambda: plots.mixture(passes, tally),
        "Use profile": lambda: plots.region(hdx.solve(tally), 0, 1),
        "must be one of 0, 1": lambda: plots.fractions(hdx.solve(tally), components="x"),
        "result of evaluate": lambda: plots.evaluation(hdx.solve(tally)),
        "fit": lambda: plots.descriptors(dq.HDx()),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            draw()
    assert not pyplot.get_fignums()


def test_a_missing_extra_gives_the_install_line():
    code = "import sys, dquant; sys.modules['matplotlib'] = None; dquant.plots"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[plot]'" in run.stderr
