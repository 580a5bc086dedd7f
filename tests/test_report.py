"""`dquant estimate --report`, and its page in a browser."""

import json
import re
import sys

import numpy as np
import pytest
import xarray as xr
from browser import chromium_page
from tables import table, write

import dquant as dq
from dquant.cli import main
from dquant.representations import tallying

pytest.importorskip("matplotlib")
from matplotlib import pyplot

from dquant.plots import recording
from dquant.plots.report import html_report

NAMES = {"background": "=1+1", "signal": "<b>x</b>"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    reference = table(2000, 9).drop(columns=["run", "time"]).replace({"label": NAMES})
    dq.HDx([10]).fit(reference[["x0", "x1"]], reference["label"]).save(folder / "model.dq")
    passes = dq.EMQ(exact=True).fit(reference[["x0", "x1"]], reference["label"])
    passes.save(folder / "passes.dq")
    events = table(3000, 1).drop(columns="label").assign(site='"><i>s</i>')
    events.loc[2000:, "x0"] *= 2  # The third day is no mixture.
    write(events, folder / "events.parquet")
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_the_page_renders_from_one_read_and_keeps_names_as_text(folder, capsys, monkeypatch):
    reads, read = [], tallying.reduce_blocks
    monkeypatch.setattr(tallying, "reduce_blocks", lambda *a, **k: reads.append(1) or read(*a, **k))
    command = ["estimate", "model.dq", "events.parquet", "--by", "site,time:day"]
    command += ["--where", "x1 <9", "--format", "json"]
    assert main([*command, "--report", "out/page.html"]) == 3
    printed = capsys.readouterr().out
    assert len(reads) == 1
    assert not pyplot.get_fignums()
    main(command)
    assert capsys.readouterr().out == printed

    with chromium_page() as page:
        requests, address = [], (folder / "out/page.html").as_uri()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.locator("b, i, script").count() == 0
        assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [1040] * 4
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
        rows = [row.split("\t") for row in page.locator("#results tbody tr").all_inner_texts()]
        assert page.locator("#results .flagged").count() == 2
        text = page.inner_text("body")
    assert rows[0][:3] == ['"><i>s</i>', "2027-01-01", "<b>x</b>"]
    assert rows[1][2] == "=1+1"
    expected = [record["fraction"] for record in json.loads(printed)]
    assert [float(row[3]) for row in rows] == pytest.approx(expected, rel=1e-4)
    for words in ("HDx(bins_size=[10])", "events.parquet", "x1 <9", "Do not trust", "fits worst"):
        assert words in text


def test_a_method_without_a_tally_has_a_page(folder):
    main(["estimate", "passes.dq", "events.parquet", "--report", "passes.html"])
    page = (folder / "passes.html").read_text()
    assert page.count("<img") == 2
    assert "no tally" in page


def test_a_cut_that_leaves_nothing_has_a_page(folder):
    command = ["estimate", "model.dq", "events.parquet", "--by", "run", "--where", "x0 > 99"]
    assert main([*command, "--report", "none.html"]) == 5
    assert "<dt>Failed the cut</dt><dd>3,000</dd>" in (folder / "none.html").read_text()


def test_100_000_groups_make_a_small_page_that_keeps_the_flagged_ones():
    quantifier = dq.load("model.dq")
    result = quantifier.estimate("events.parquet", by="time:day").rename(time="run")
    result = result.isel(run=xr.DataArray(np.where(np.arange(100_000) == 77, 2, 0), dims="run"))
    page = html_report(quantifier, result.assign_coords(run=range(100_000)))
    assert len(page) < 1e6
    assert "leaves out 99,500 of the 100,000 groups" in page
    runs = {int(run) for run in re.findall(r"<tr[^>]*><td>(\d+)</td>", page)}
    assert runs == {77, *range(99_501, 100_000)}


def test_groups_too_many_to_keep_are_pooled(monkeypatch):
    quantifier = dq.load("model.dq")
    monkeypatch.setattr(recording, "KEPT_BYTES", 100)
    _, tally = recording.estimate_with_tally(quantifier, "events.parquet", by="time:day", level=0.9)
    assert tally.groups is None
    np.testing.assert_array_equal(tally["total"], quantifier.tally("events.parquet")["total"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--report", "model.dq"], "must end in .html"),
        (["--report", "model.dq/page.html"], "cannot be written"),
        (["--report", "a.html", "--out", "a.html"], "a file of its own"),
    ],
)
def test_a_bad_path_is_refused_before_events_are_opened(arguments, message, capsys):
    assert main(["estimate", "model.dq", "absent.parquet", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_missing_extra_is_found_before_events_are_opened(capsys, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("dquant.plots")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["estimate", "model.dq", "absent.parquet", "--report", "a.html"]) == 2
    assert "pip install '.[plot]'" in capsys.readouterr().err
