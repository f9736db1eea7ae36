"""The manual's MATLAB lines, run in GNU Octave, give what Python gives."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

from testbed import load_rig, run_experiment

MANUAL = Path(__file__).parents[4] / "docs/data-sets.md"


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="GNU Octave is not installed")
def test_the_manuals_lines_keep_the_order_of_patterns_elements_and_tones(tmp_path):
    rig = load_rig("sim").with_keys({"panel.rows": 3, "panel.columns": 5, "instruments.analyser.device": "sim"})
    experiment = {"measure": "channel", "receivers": ["analyser"], "grid": {"pattern": "random:1-40"}}
    run = run_experiment(experiment, tmp_path / "run", rig=rig, workers=1, report=False)
    run.export(tmp_path / "channels.mat")
    (lines,) = re.findall(r"```matlab\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    saving = "pitch_m = record.rig.layout.pitch_x_m; name = pattern{3}; save -v7 seen.mat third h weights pitch_m name"
    subprocess.run(["octave-cli", "--norc", "--no-history", "--eval", lines + saving], cwd=tmp_path, check=True)

    seen, channel = loadmat(tmp_path / "seen.mat", squeeze_me=True), run.dataset.channel.values
    patterns = np.array([run.layout.pattern_from_hex(text) for text in run.results["pattern_hex"]])
    assert (seen["name"], seen["pitch_m"]) == ("random:3", run.layout.pitch_x_m)
    np.testing.assert_array_equal(seen["third"], patterns[2])
    np.testing.assert_array_equal(seen["h"], channel[2])
    weights = np.linalg.lstsq(np.c_[np.ones(40), patterns.reshape(40, -1)], channel)[0]
    np.testing.assert_allclose(seen["weights"], weights, atol=1e-9 * abs(weights).max())
