from pathlib import Path

import pytest
import tomli_w

from testbed.apps.calibrate.plan import CalibrationPlan
from testbed.apps.calibrate.routines import measure_profile
from testbed.rig import load_rig, open_rig

POOR_RADIOS = Path(__file__).parents[4] / "docs" / "examples" / "poor-radios.toml"
SMALL_PANEL = {
    "panel.rows": 8,
    "panel.columns": 8,
    "bench": {"tx_m": [-0.3, 0.15, 0.4], "rx_m": [0.0, 0.05, 0.5]},
    "sim.panel": {"stuck": [[3, 1]], "dead_columns": [5], "wiring": ["transposed"]},
    "sim.tx.external_gain_db": -12,
}


@pytest.fixture(scope="session")
def poor():
    """The example's poor radios, close to a small panel that is quick to measure."""
    return load_rig(POOR_RADIOS).with_keys(SMALL_PANEL)


@pytest.fixture(scope="session")
def profile(poor):
    with open_rig(poor) as rig:
        return measure_profile(rig, CalibrationPlan())


@pytest.fixture
def rig_file(poor, profile, tmp_path):
    """A rig file that names its profile, both in a folder of their own."""
    folder = tmp_path / "bench"
    folder.mkdir()
    (folder / "profile.json").write_bytes(profile.to_json())
    (folder / "rig.toml").write_text(tomli_w.dumps(poor.to_table() | {"profile": "profile.json"}))
    return folder / "rig.toml"
