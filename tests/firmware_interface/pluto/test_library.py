"""Report 10, and a machine without libiio. Each needs an interpreter that has not loaded the real one."""

import subprocess
import sys

import pytest

OPEN = """
import ctypes.util, sys
{setup}
import testbed
with testbed.open_rig("sim") as rig:
    assert "iio" not in sys.modules or {faked}
try:
    testbed.open_rig("emulated")
except testbed.InputError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("ctypes.util.find_library = lambda name: None", "libiio library is not installed"),
        # Like libiio 1.x, the C library lacks the symbols that the 0.x bindings look up.
        ("libc = ctypes.util.find_library('c'); ctypes.util.find_library = lambda name: libc", "does not match"),
        ("sys.modules['iio'] = type('iio', (), dict(version=(1, 0, '')))", "libiio 1.0 is installed"),
    ],
)
def test_simulation_works_and_the_driver_gives_the_install_steps(setup, cause):
    script = OPEN.format(setup=setup, faked="sys.modules" in setup)
    message = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert cause in message
    assert "apt install libiio0" in message
