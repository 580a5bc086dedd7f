"""The commands that cron, systemd and the CronJob run."""

import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import yaml
from clusters import DQUANT, SAMPLES

import dquant as dq
from dquant.cli import build_parser


def cron_line():
    return (SAMPLES / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5]


def systemd_arguments():
    unit = (SAMPLES / "systemd/dquant.service").read_text().replace("\\\n", " ")
    return shlex.split(re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1])[1:]


def cronjob_arguments():
    *_, cronjob = yaml.safe_load_all((SAMPLES / "kubernetes/cronjob.yaml").read_text())
    return cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["args"]


@pytest.mark.parametrize("arguments", [systemd_arguments, cronjob_arguments])
def test_the_command_line_accepts_the_arguments(arguments):
    parsed = build_parser().parse_args(arguments())
    assert parsed.state
    assert parsed.cluster


def test_the_cron_line_writes_results_and_reports_an_alert(tmp_path):
    names = np.array(["background", "signal"])
    reference = dq.simulate(3000, [0.5, 0.5], seed=1).compute()
    dq.HDx().fit(reference.features, names[reference.label]).save(tmp_path / "model.dq")
    times = np.datetime64("2030-01-01", "ns") + np.arange(2000) * np.timedelta64(1, "m")
    events = dq.simulate(2000, [0.6, 0.4])[["features"]].assign(time=("event", times))
    dq.write_events(events, tmp_path / "events.zarr")
    assert "%" not in cron_line(), "cron would cut the command there."
    line = re.sub("/var/lib/dquant|/data", str(tmp_path), cron_line())
    bare = {"PATH": f"{DQUANT.parent}{os.pathsep}{os.defpath}", "HOME": str(tmp_path)}
    mail = subprocess.run(["sh", "-c", line], env=bare, capture_output=True, text=True).stdout
    assert mail.startswith("dquant exited with 4\n"), mail
    assert len(json.loads((tmp_path / "fractions.json").read_text())) == 4


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(tmp_path):
    for unit in (SAMPLES / "systemd").iterdir():
        text = unit.read_text().replace("/opt/dquant/bin/dquant", str(DQUANT))
        (tmp_path / unit.name).write_text(text)
    command = ["systemd-analyze", "verify", *tmp_path.iterdir()]
    run = subprocess.run(command, capture_output=True, text=True)
    # An unknown setting is only a warning.
    assert (run.returncode, "dquant" in run.stderr) == (0, False), run.stderr
