"""Each notebook runs in a real kernel, and shows what its text says."""

import re
from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
WITH_STATE = "4_rare_signal", "5_daily_monitoring"  # A cluster, and files.

# Each runs as a last cell.
CLAIMS = {
    "1_quick_start": """
        assert truth < np.mean(known == "malignant") / 3
        found = result.sel(component="malignant")
        assert found.lower < truth < found.upper and found.status == "ok"
        trial = trials.sel({"method": "PCC", "component": "malignant"})
        error = trial.fraction - trial.true
        assert error[trial.true < 0.2].mean() > 0.02 and error[trial.true > 0.8].mean() < -0.02
        auto, summed = trials.absolute_error.mean("sample")
        assert auto < summed / 2
    """,
    "2_representations": """
        five = errors.drop("CC")
        assert len({type(methods[name].representation_) for name in five.index}) == 5
        assert five.max() < errors["CC"] / 2 and five.max() < 2 * five.min()
        sizes = {name: methods[name].representation_.n_sums_ for name in five.index}
        assert min(sizes.values()) == sizes["prediction"]
        assert methods["prediction"].estimate(pool).p_value.isnull()
    """,
    "3_ratios_and_closure": """
        assert (abs(report.normalizers - 1) > 5 * report.standard_errors).all()
        for pulls in bins.pull.values:
            pulls = pulls[np.isfinite(pulls)]
            assert pulls[0] < -5 and pulls[-1] > 5
        assert abs(calibrator.temperature_ - 3) < 0.15
        assert (abs(mended_report.normalizers - 1) < mended_report.standard_errors).all()
        assert abs(bins.pull).max() > 40 and abs(mended_bins.pull).max() < 3.5
        assert abs(best["mended"] - 0.05) < 0.005 and round(best["raw"], 2) == 0.12
    """,
    "4_rare_signal": """
        from distributed import LocalCluster

        found = result.sel(component="signal")
        assert found.fraction > 5 * found.stderr and found.lower < 0.001 < found.upper
        assert found.status == "ok" and found.n_events == N_EVENTS
        assert abs(found.n_effective / N_EVENTS - 0.8) < 0.01
        assert round(float((weights < 0).mean()), 2) == 0.02
        assert len(LocalCluster._instances) == 1
    """,
    "5_daily_monitoring": """
        status = result.status.to_series()
        assert list(status) == ["ok"] * 11 + ["poor_fit"] * 3 and status.index[11].day == 12
        assert (abs(result.fraction.sel(component="faulty") - truth.values) < 0.012).all()
        assert (result.n_events == N_EVENTS).all() and measured(days[0]).nbytes < 41 * N_EVENTS
        ax = dq.plots.mixture(quantifier, tally, group=days[-1], column="x0")
        pulls = [bar.get_height() for bar in ax.figure.axes[-1].patches[1:]]
        assert min(pulls[:5]) < -5 and max(pulls[5:]) > 5
    """,
}


def read(path):
    return nbformat.read(path, nbformat.NO_CONVERT)


def code_of(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_shows_what_it_claims_and_leaves_no_files(path, tmp_path, monkeypatch):
    work, scratch = tmp_path / "work", tmp_path / "scratch"
    work.mkdir()
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    sources = [cell.source for cell in code_of(read(path))] * (1 + (path.stem in WITH_STATE))
    cells = [nbformat.v4.new_code_cell(source) for source in [*sources, CLAIMS[path.stem]]]
    notebook = nbformat.v4.new_notebook(cells=cells)
    nbclient.NotebookClient(notebook, timeout=900, kernel_name="python3").execute(cwd=str(work))

    for cell in code_of(notebook)[:-1]:
        assert [out.text for out in cell.outputs if out.get("name") == "stderr"] == []
        pictures = [out for out in cell.outputs if "image/png" in out.get("data", {})]
        draws = re.search(r"^(dq\.plots\.|show\(|curves\.plot)", cell.source, re.MULTILINE)
        assert len(pictures) == bool(draws), cell.source
    assert list(work.iterdir()) == []
    assert list(scratch.rglob("*.zarr")) == []


def test_notebooks_are_saved_without_output_and_with_one_size():
    assert [path.stem for path in NOTEBOOKS] == list(CLAIMS)
    for notebook in map(read, NOTEBOOKS):
        nbformat.validate(notebook)
        cells = code_of(notebook)
        assert not any(cell.outputs or cell.execution_count for cell in cells)
        assert len(re.findall(r"^N_[A-Z]+ = ", cells[0].source, re.MULTILINE)) == 1


def test_a_billion_events_stay_lazy_in_small_chunks(no_dask):
    constants, _, making = (cell.source for cell in code_of(read(NOTEBOOKS[3]))[:3])
    names = {}
    exec(f"{constants}\nN_EVENTS = 1_000_000_000\n{making}", names)
    events, reference = names["events"], names["reference"]
    assert events.sizes["event"] == 10**9
    assert len(events.chunks["event"]) < 10_000  # Raises if weights are chunked otherwise.
    for variable in [*events.values(), *reference.values()]:
        assert variable.data.blocks[0].nbytes <= 2**24
