"""`make lab`, used through a real browser."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from browser import chromium_page
from clusters import MALLOC, eventually, free_port, listening, running

pytest.importorskip("dask_labextension")
nbformat = pytest.importorskip("nbformat")

ROOT = Path(__file__).parent.parent
PATIENCE = 180_000  # Milliseconds. It only keeps a fault from hanging the run.
TASK_NAMES = """() => (window.Bokeh?.documents ?? []).flatMap(
    page => [...page.all_models].flatMap(model => [...(model.data?.name ?? [])]))"""

ODD_NAMES = ["<b>x</b>", "=1+1", "$y$"]
ODD_CELLS = [
    f"""import numpy as np
import dquant as dq

names = {ODD_NAMES}
events = dq.simulate(3000, dict.fromkeys(names, 1 / 3), n_features=3).compute()
key = " ".join(names)
events = events.assign_coords(feature=names).assign({{key: ("event", np.tile(names, 1000))}})
quantifier = dq.GHDx().fit(events)
quantifier""",
    "tally = quantifier.tally(events, by=key)\ntally",
    "dq.ratio_closure_report(dq.ratios_from_posteriors(events, [1 / 3] * 3))",
    "result = quantifier.solve(tally)\nresult",
    "dq.to_table(result)",
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The Makefile's recipe in this environment, with a home and notebooks of its own."""
    if not shutil.which("make"):
        pytest.skip("There is no make on PATH.")
    home, port = tmp_path_factory.mktemp("lab"), free_port()
    notebooks = shutil.copytree(ROOT / "notebooks", home / "notebooks")
    browser, opened = home / "browser", home / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > "{opened}"\n')
    browser.chmod(0o755)
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("JUPYTER", "XDG_", "DASK_", "MAKE", "MPL", "MALLOC_"))
    }
    env = inherited | {"HOME": str(home), "TMPDIR": str(home), "BROWSER": str(browser)}
    flags = f"LAB_FLAGS=--port={port} --ServerApp.root_dir={notebooks}"
    command = ["make", f"--old-file={sys.prefix}/.lab", "lab", f"VENV={sys.prefix}", flags]
    with running(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL) as make:
        eventually(lambda: make.poll() is not None or (opened.exists() and opened.read_text()))
        assert make.poll() is None
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{port}",
            opened=opened.read_text().strip(),
            notebooks=notebooks,
            processes=lambda: make.children(recursive=True),
        )


@pytest.fixture
def page(lab, request):
    """The page that `make lab` opens, which logs in, then a workspace for this test alone."""
    with chromium_page(1600, 1200) as page:
        page.set_default_timeout(PATIENCE)
        page.goto(lab.opened)
        page.locator(".jp-Launcher").wait_for()
        page.goto(f"{lab.url}/lab/workspaces/{request.node.name}")
        page.locator(".jp-Launcher").wait_for()
        yield page


def choose(page, menu, item):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(".lm-Menu").get_by_text(item, exact=True).click()


def open_notebook(page, name):
    page.locator(".jp-DirListing-item", has_text=name).dblclick()
    page.locator(".jp-CodeCell .cm-content", has_text="import dquant").wait_for()
    page.locator("#jp-main-statusbar").get_by_text("| Idle").wait_for()


def first_run(page, item):
    """A command that comes before the notebook is ready is ignored, so give it again."""
    started = page.locator(".jp-InputPrompt", has_text=re.compile(r"\[(\*|\d+)\]"))
    for _ in range(5):
        choose(page, "Run", item)
        with suppress(pytest.importorskip("playwright.sync_api").TimeoutError):
            return started.first.wait_for(state="attached", timeout=20_000)
    pytest.fail("No cell began to run.")


def run_all(page, last_output):
    first_run(page, "Run All Cells")
    errors = page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
    last_output.or_(errors).first.wait_for(state="attached")
    assert errors.all_text_contents() == []


def open_dask_tab(page):
    page.locator(".lm-TabBar-tab[data-id=dask-dashboard-launcher]").click()


def tasks_shown(page):
    """The first word of each task's name, in the page and its panels."""
    return {name.split("-")[0] for frame in page.frames for name in frame.evaluate(TASK_NAMES)}


def addresses(lab):
    return {ip for ip, _ in listening(lab.processes())}


@pytest.mark.parametrize("path", ["api/contents", "dask/clusters"])
def test_nothing_is_served_without_the_token(lab, path):
    with pytest.raises(HTTPError) as refusal:
        build_opener(ProxyHandler({})).open(f"{lab.url}/{path}")
    assert refusal.value.code == 403


def test_a_notebook_runs_and_the_dashboard_shows_its_tasks(lab, page):
    open_notebook(page, "4_rare_signal")
    page.locator(".jp-CodeCell .cm-content", has_text="local_cluster").click()
    first_run(page, "Run All Above Selected Cell")
    choose(page, "Run", "Run Selected Cell")
    link = page.locator(".jp-OutputArea-output a", has_text="http://127.0.0.1:").inner_text()

    open_dask_tab(page)
    page.locator("#dask-dashboard-launcher").get_by_title("Auto-detect dashboard URL").click()
    page.get_by_role("button", name="Task Stream").wait_for()
    choose(page, "File", "Launch Dask Dashboard Layout")
    stream = page.frame_locator("iframe[src$=individual-task-stream]")
    stream.locator("canvas").first.wait_for()

    page.locator(".jp-CodeCell .cm-content", has_text="local_cluster").click()
    choose(page, "Run", "Run All Cells")
    page.locator(".jp-Cell", has_text="dq.plots.profile").locator("img").wait_for(state="attached")
    eventually(lambda: {"survey", "fit", "tally"} <= tasks_shown(page))
    cell = page.locator(".jp-CodeCell", has_text="show_progress")
    bars = cell.locator(".jp-OutputArea-output pre").first.text_content().splitlines()
    assert [("100%" in bar) for bar in bars] == [True] * 3  # Redrawn in place, one for each pass.
    assert addresses(lab) == {"127.0.0.1"}

    page.goto(link)  # The printed link also works outside JupyterLab.
    eventually(lambda: "tally" in tasks_shown(page))


def test_the_new_button_starts_a_cluster_on_loopback(lab, page):
    before = set(lab.processes())
    open_dask_tab(page)
    page.locator("#dask-dashboard-launcher").get_by_text("NEW", exact=True).click()
    page.locator(".dask-ClusterListingItem", has_text="tcp://127.0.0.1:").wait_for()
    page.get_by_role("button", name="Task Stream").click()
    page.frame_locator("iframe[src$=individual-task-stream]").locator("canvas").first.wait_for()
    assert addresses(lab) == {"127.0.0.1"}
    workers = [process for process in set(lab.processes()) - before if listening([process])]
    assert workers
    assert all(MALLOC.items() <= worker.environ().items() for worker in workers)


def test_odd_class_names_stay_text(lab, page):
    notebook = json.loads(next(lab.notebooks.glob("1_*")).read_text())
    notebook["cells"] = [nbformat.v4.new_code_cell(source) for source in ODD_CELLS]
    (lab.notebooks / "odd_names.ipynb").write_text(json.dumps(notebook))
    page.set_viewport_size({"width": 1600, "height": 2600})  # Only cells in view are drawn.
    open_notebook(page, "odd_names")
    outputs = page.locator(".jp-OutputArea-output.jp-RenderedHTML")
    run_all(page, outputs.locator("table.dataframe"))
    assert outputs.count() == len(ODD_CELLS)
    assert outputs.locator("b").count() == 0
    for output in outputs.all():
        assert "<b>x</b>" in output.text_content()
        assert "=1+1" in output.text_content()
    for output in outputs.all()[:3]:  # These are dquant's own forms.
        assert "$y$" in output.inner_text()
