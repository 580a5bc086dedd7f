"""Many groups, whose sums are put off, chained or taken in slabs, against plain NumPy."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunkings, reference, sample

import dquant as dq
from dquant.events import inputs
from dquant.events.tally import Tally
from dquant.representations import partial, tallying

N = 2000


@cache
def fitted():
    return dq.GHDx(40, nan_policy="omit").fit(reference())


def expected_totals(X, weight, codes):
    rows = fitted().representation_.embed(X.astype(float)) * weight[:, None]
    return pd.DataFrame(rows).groupby(codes).sum()


@given(
    chunkings(N), st.sampled_from([9, 255, 256, 700]), st.booleans(), st.sampled_from([0, 2**30])
)
def test_totals_equal_a_group_by(chunks, n_groups, in_order, small_bytes):
    codes = np.random.default_rng(n_groups).integers(0, n_groups, N)
    codes, weight = np.sort(codes) if in_order else codes, 1.0 + np.arange(N) % 3
    events = sample(n=N).assign(key=("event", codes), weight=("event", weight))
    kept = events.features.values[:, 0] > -1
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("SLAB_BYTES", 2**14), ("SLICE_EVENTS", 10)):
            patch.setattr(partial, name, value)
        patch.setattr(partial, "SMALL_TALLY_BYTES", small_bytes)
        tally = fitted().tally(events.chunk(event=chunks), by="key", where="x0 > -1")
    expected = expected_totals(events.features.values[kept], weight[kept], codes[kept])
    assert_array_equal(tally.groups, expected.index)
    assert_allclose(fitted().representation_._describe(tally["total"]), expected)
    assert (tally.n_rejected, tally["n_events"].sum()) == ((~kept).sum(), kept.sum())


@pytest.mark.parametrize("many", [0, 10**9])
@pytest.mark.parametrize("dtype", [object, "string", "category", str])
def test_text_keys_of_any_dtype(dtype, many, monkeypatch):
    monkeypatch.setattr(inputs, "MANY_EVENTS", many)
    words = np.array(["b", "a", None, "é", "B", ""], object)[np.arange(N) % 6]
    table = sample(n=N).features.to_pandas().assign(key=pd.Series(words, dtype=dtype))
    present = table["key"].notna().to_numpy()
    tally = fitted().tally(table, by="key")
    expected = expected_totals(
        table.iloc[present, :3].to_numpy(), np.ones(present.sum()), words[present]
    )
    assert (tally.groups.tolist(), tally.by) == (expected.index.tolist(), ["key"])
    assert_allclose(fitted().representation_._describe(tally["total"]), expected)
    assert tally.n_ungrouped == (~present).sum() > 0


@pytest.mark.parametrize("many", [0, 10**9])
def test_a_cut_may_remove_keys_of_another_type(many, monkeypatch):
    monkeypatch.setattr(inputs, "MANY_EVENTS", many)
    X, key = sample(n=N).features.values, np.array(["a", 1], object)[np.arange(N) % 2]
    assert fitted().tally(X, by=key, where=np.arange(N) % 2 == 0).groups.tolist() == ["a"]
    with pytest.raises(ValueError, match="'group' mixes"):
        fitted().tally(X, by=key)


def test_waiting_events_never_make_more_sums_than_a_worker_may_hold(monkeypatch):
    sizes = []

    def recorded(parts):
        sizes.append(sum(len(part["n_events"]) for part in parts))
        return Tally.sum(parts)

    monkeypatch.setattr(partial, "SMALL_TALLY_BYTES", 0)
    monkeypatch.setattr(tallying, "CROWDED_GROUPS", 30)
    monkeypatch.setattr(tallying, "PART_BYTES", 20 * 8 * fitted().representation_.n_sums_)
    summed = partial._summed
    monkeypatch.setattr(partial, "_summed", lambda *given: [recorded(summed(*given))])
    events = sample(n=N).assign(key=("event", np.arange(N) // 10)).chunk(event=100)
    assert fitted().estimate(events, by="key").n_events.values.tolist() == [10] * 200
    assert 0 < max(sizes) <= 30
