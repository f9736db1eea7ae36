import os
import subprocess
import sys

SCRIPT = """
import hashlib, numpy as np, testbed
modem = testbed.Modem("16qam")
for keys in ({"sim.tx.saturation_dbm": -20}, {"sim.channel": {"static_path": [2e-3, 0], "echoes": [[6e-7, 5e-4, 0]]}}):
    with testbed.open_rig(testbed.load_rig("sim").with_keys(keys)) as rig:
        rig.tx.set_gain(-22)
        rig.tx.transmit(np.concatenate([modem.modulate(bytes(300), n) for n in range(8)]))
        iq = rig.rx.capture(40_000).iq
    symbols = np.concatenate([frame.symbols for frame in modem.demodulate(iq)])
    print(hashlib.sha256(iq).hexdigest(), hashlib.sha256(symbols).hexdigest())
"""


def test_the_run_that_compiles_and_later_runs_agree_to_the_bit(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiling, cached = (subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment) for _ in range(2))
    assert compiling == cached and len(cached.split()) == 4
    assert list(tmp_path.rglob("*.nbi"))
