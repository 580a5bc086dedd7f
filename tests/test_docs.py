"""The demo and the code in the manual all run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def code_in(path):
    return re.findall(r"^```python\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", list(filter(code_in, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(code_in(page)), page, "exec"), {"__name__": "example"})


def test_demo_prints_estimates_beside_the_truth():
    command = [Path(sys.executable).with_name("dquant"), "demo", "--events", "3e5"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Dashboard: http://127.0.0.1:" in run.stderr
    rows = [list(map(float, line.split()[2:])) for line in run.stdout.splitlines()[1:]]
    assert len(rows) == 6
    for true, fraction, lower, upper in rows:
        assert fraction == pytest.approx(true, abs=0.015)
        assert lower < fraction < upper
