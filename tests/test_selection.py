"""Cuts, masks, periods, and groups too many for one pass."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from samples import chunkings, reference, sample

import dquant as dq
from dquant.events import tally as tally_module
from dquant.events.cut import Cut
from dquant.representations import tallying

N = 600
TIMES = np.datetime64("2026-12-27T22:00") + np.arange(N) * np.timedelta64(97, "m")
COLUMNS = {
    "pt": np.array([5, 25, 30, np.nan], np.float32),
    "n": np.array([200, 100, 0, 1], np.uint8),
    "run type": np.array(["a&b", "test", "x", None], object),
    "tenth": np.full(4, 0.1, np.float32),
    "gappy": np.array(["x", pd.NA, "y", "z"], object),
    "good": np.array([True, False, True, True]),
    "time": np.array(["2027-01-01", "2027-01-02", "2027-01-03", "NaT"], "M8[ns]"),
}


@pytest.fixture(scope="module")
def hdx():
    return dq.HDx([4, 8]).fit(reference())


def events():
    return sample(n=N).assign(run=("event", np.arange(N) // 100), time=("event", TIMES))


@pytest.mark.parametrize(
    ("text", "passed"),
    [
        ("pt > 20", "0110"),
        ("pt > 20 & n > 50", "0100"),
        ("pt>20 && !good || n == 1", "0101"),
        ("10 < pt <= 25", "0100"),
        ("abs(pt - 28) < 2.5", "0010"),
        ("n + n > 300", "1000"),
        ("-n < -150", "1000"),
        ("`run type` == 'a&b'", "1000"),
        ("`run type` not in ['test', 'x']", "1001"),
        ("n in (0, 1)", "0011"),
        ("~good", "0100"),
        ("time >= '2027-01-02'", "0110"),
        ("time < '2027-01-02T01:00+02:00'", "1000"),
        ("isnan(pt)", "0001"),
        ("pt^2 > 700", "0010"),
        ("bit(n, 2)", "0100"),
        ("bit(n, 63) | exp(n) > 1e60", "1000"),
        ("gappy == 'x'", "1000"),
        ("pt / pt", "1110"),
        ("tenth in [0.1]", "1111"),
    ],
)
def test_cuts(text, passed):
    assert Cut(text)(COLUMNS).tolist() == [digit == "1" for digit in passed]


@pytest.mark.parametrize(
    "text",
    [
        *("pt >", "pt", "n & 4", "1 < 2", "pt.real > 0", "print(pt)", "pt[0] > 1"),
        *("n == '100'", "`run type` == 3", "time > 5", "time > 'soon'", "`run type` * 9 == 'a'"),
    ],
)
def test_what_is_no_cut_is_refused(text):
    with pytest.raises(ValueError, match="The cut"):
        Cut(text)(COLUMNS)


@given(chunkings(N))
def test_a_cut_equals_removing_the_events(hdx, chunks):
    whole = events().assign(weight=("event", 1 + np.arange(N) % 3))
    mask = (whole.run.values != 2) & (whole.features.values[:, 1] > 0)
    whole.features.values[~mask, 0] = np.nan
    expected = hdx.estimate(whole.isel(event=mask), by="run")
    lazy = whole.assign(good=("event", mask)).chunk(event=chunks)
    for where in ("run != 2 and x1 > 0", "good", mask):
        found = hdx.estimate(lazy, by="run", where=where)
        xr.testing.assert_allclose(found, expected)
        assert found.n_rejected == np.count_nonzero(~mask)


@pytest.mark.parametrize("method", [dq.HDx(), dq.EMQ(exact=True)], ids=repr)
def test_a_cut_on_tables_in_fit_and_predict(method):
    known, new = (
        e.features.to_pandas().assign(label=e.label.values) for e in (reference(), sample())
    )
    expected = method.fit(known.query("label < 2 and x0 < 2")).predict(new.query("label < 2"))
    found = method.fit(known, where="label < 2 and x0 < 2").predict(new, where="label < 2")
    assert method.classes_.tolist() == [0, 1]
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_a_fits_cut_is_not_forgotten():
    fitted = dq.HDx(5).fit(reference(), where="x0 > 0")
    with pytest.raises(ValueError, match="cut by 'x0 > 0'"):
        fitted.predict(sample())
    assert fitted.estimate(sample(), where=True).n_events == N


def test_days_in_a_time_zone(hdx):
    local = pd.DatetimeIndex(TIMES, tz="UTC").tz_convert("Asia/Kolkata").tz_localize(None)
    found = hdx.predict(events(), by="time:day:Asia/Kolkata")
    np.testing.assert_allclose(found, hdx.predict(events(), by=local.floor("D")))


def test_a_bad_event_keeps_its_position_under_a_cut(hdx):
    bad = events()
    bad.features.values[[150, 420], 0] = np.inf
    with pytest.raises(ValueError, match=r"at event 420\."):
        hdx.predict(bad.chunk(event=250), where="run != 1 and run != 3")
    omitting = dq.HDx([4, 8], nan_policy="omit").fit(reference())
    assert omitting.estimate(bad, where="run != 1").n_omitted == 1


def test_a_cut_that_leaves_nothing(hdx):
    assert hdx.estimate(events(), where="run > 9").status == "empty"
    assert hdx.estimate(events(), where="run > 9", by="run").sizes["run"] == 0


@pytest.mark.parametrize(
    ("period", "alias"), [("hour", "h"), ("day", "D"), ("week", "W"), ("month", "M"), ("year", "Y")]
)
def test_periods_agree_with_pandas(hdx, period, alias):
    keys = pd.DatetimeIndex(TIMES).to_period(alias).start_time.to_numpy()
    expected = hdx.predict(events(), by=keys)
    seconds = TIMES.astype("M8[s]").astype(int)
    for times, unit in (
        (TIMES, ""),
        (TIMES.astype(str), ""),
        (TIMES.astype(object), ""),
        (seconds, ":s"),
        (seconds * 1e3, ":ms"),
    ):
        found = hdx.predict(events().assign(time=("event", times)), by=f"time:{period}{unit}")
        assert (found.time.values == expected.group.values).all()
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("run:day", "add its unit"),
        ("time:fortnight", "'hour'"),
        ("date:day", "no variable 'date'"),
        ("time:day:Mars", "time zone"),
    ],
)
def test_bad_periods(hdx, by, message):
    with pytest.raises(ValueError, match=message):
        hdx.predict(events(), by=by)


def test_a_key_may_be_a_column_that_the_fit_did_not_use(hdx):
    whole = events()
    run = whole.run.expand_dims(feature=["run"], axis=1)
    stacked = xr.Dataset({"features": xr.concat([run, whole.features], "feature")})
    xr.testing.assert_identical(hdx.predict(stacked, by="run"), hdx.predict(whole, by="run"))


@given(chunkings(N))
def test_many_groups_are_taken_in_parts(chunks):
    methods = {"a": dq.HDx(nan_policy="omit"), "b": dq.GPACC("precomputed", nan_policy="omit")}
    methods = {name: method.fit(reference()) for name, method in methods.items()}
    key = np.random.default_rng(0).integers(0, 12, N).astype(float)
    key[[7, 500]] = np.nan
    given = events().assign(key=("event", key), weight=("event", 1 + np.arange(N) % 2))
    options = {"by": ["key", "run"], "where": "x0 > -1"}
    expected = dq.estimate(given, methods, **options), methods["a"].tally(given, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tallying, "CROWDED_BYTES", 2**18)
        patch.setattr(tallying, "PART_BYTES", 2**19)
        patch.setattr("dquant.representations.partial.SLAB_BYTES", 2**12)
        patch.setattr("dquant.representations.partial.SLICE_EVENTS", 10)
        patch.setattr("dquant.representations.partial.SMALL_TALLY_BYTES", 0)
        found = dq.estimate(given.chunk(event=chunks), methods, **options)
        tally = methods["a"].tally(given.chunk(event=chunks), **options)
    xr.testing.assert_allclose(found, expected[0], atol=1e-6)
    assert found.attrs == expected[0].attrs and found.n_ungrouped > 0
    assert tally.groups.equals(expected[1].groups)
    np.testing.assert_array_equal(tally["total"], expected[1]["total"])


def test_grouping_by_an_id_is_refused():
    n = tally_module.MAX_GROUPS + 1
    quantifier = dq.GPACC("precomputed").fit(reference(2))
    with pytest.raises(ValueError, match="limit is 2,000,000"):
        quantifier.estimate(dq.simulate(n, [0.5, 0.5]), by=np.arange(n))


@pytest.mark.parametrize("method", [dq.EDy, dq.AutoQuantifier])
def test_many_small_groups_equal_each_alone(method, monkeypatch):
    monkeypatch.setattr("dquant.representations.smooth.SPREAD_VALUES", 50_000)
    fitted, given = method("precomputed").fit(reference(n=2500)), sample(n=3000)
    key = np.array([f"g{i:03}" for i in range(300)], object)[np.arange(3000) % 300]
    weight = 1.0 + np.arange(3000) % 7
    whole = fitted.tally(given, weight, by=key)
    for place in (0, 170, 299):
        alone = fitted.tally(given.isel(event=slice(place, None, 300)), weight[place::300])
        assert whole.groups[place] == key[place]
        np.testing.assert_allclose(whole["total_squared"][place], alone["total_squared"][0])
