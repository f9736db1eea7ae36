"""`map_elements` against the simulator's hidden truth."""

import numpy as np
import pytest

from testbed import ChannelMeter, InputError, hidden_truth, load_rig, map_elements, open_rig
from tests.benchmarks.calibration_rigs import wideband_error_db

NEAR = {"panel.rows": 6, "panel.columns": 6, "bench": {"tx_m": [-0.3, 0.15, 0.4], "rx_m": [0.0, 0.05, 0.5]}}


def test_two_free_running_radios_map_a_coupled_panel():
    settings = load_rig("sim").with_keys(NEAR | {"sim.panel.stuck": [[2, 3]]})
    with open_rig(settings) as rig, ChannelMeter(rig, 2e6) as meter:
        maps, truth = map_elements(meter), hidden_truth(rig)
        assert not rig.panel.read_pattern().any()
        true = np.stack([truth.linear_model(offset_hz)[1] for offset_hz in maps.offsets_hz], axis=-1)
        unseen = rig.panel.layout.random_patterns(np.random.default_rng(9), 20)
        measured = meter(unseen)
    assert wideband_error_db(maps.responses.reshape(36, -1), true.reshape(36, -1)) < -28
    assert np.linalg.norm(maps.channels(unseen) - measured) < 0.06 * np.linalg.norm(measured)
    assert np.argwhere(~maps.is_coupled).tolist() == [[2, 3]]
    assert len(maps.figure().axes) == 4
    with pytest.raises(InputError, match="offset_hz"):
        maps.figure(5.53e9)
    with pytest.raises(InputError, match=r"give \(..., 6, 6\)"):
        maps.channels(np.zeros(36))
