import subprocess
import sys

import msgspec
import pytest

from firmware_interface.errors import InputError
from sim.settings import IMPAIRMENTS, SimInterference, SimSettings, SimSpur
from tests.sim.benches import settings_with


def test_a_partial_table_keeps_the_other_defaults():
    settings = msgspec.toml.decode("tx.clock_ppm = 3\npanel.stuck = [[3, 4]]", type=SimSettings)
    assert settings.tx == msgspec.structs.replace(SimSettings().tx, clock_ppm=3)
    assert (settings.rx, settings.panel.stuck) == (SimSettings().rx, ((3, 4),))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tx.clock = 3", "unknown field `clock`"),
        ("rx.clock_ppm = nan", "rx.clock_ppm"),
        ("tx.position_m = [0, inf, 1]", "tx.position_m"),
        ("switched_off = ['gravity']", "gravity"),
        ("channel = { cable_loss_db = 30, scenario = 'uma_los' }", "remove the keys of the others"),
        ("channel.redraw = true", "need a scenario"),
        (
            "[channel]\nscenario = 'uma_los'\n"
            "schedule = [{start_s = 2, scenario = 'rma_los'}, {start_s = 1, scenario = 'uma_los'}]",
            "must rise",
        ),
    ],
)
def test_bad_tables_are_refused(text, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.toml.decode(text, type=SimSettings)


@pytest.mark.parametrize("impairment", IMPAIRMENTS)
def test_each_impairment_switches_off_to_valid_settings(impairment):
    panel = {"stuck": [[0, 0]], "wiring": ["reversed"], "resonance_shift_hz": 1e6, "coupling_in_row": [0.1, 0]}
    room = {"walls_m": [[-3, 3], [-1, 2], [-1, 6]], "people": [{"at_s": 1}]}
    faulty = settings_with(*IMPAIRMENTS, panel=panel, room=room)
    faulty = msgspec.structs.replace(faulty, interference=SimInterference(spurs=(SimSpur(1e5, -60),)))
    better = faulty.without(impairment)
    assert better != faulty
    assert better == msgspec.structs.replace(faulty, switched_off=(impairment,)).without()
    assert msgspec.json.decode(msgspec.json.encode(better), type=SimSettings) == better


def test_an_unknown_impairment_is_named():
    with pytest.raises(InputError, match=r"'gravity'.*phase_noise"):
        SimSettings().without("gravity")


def test_reading_settings_needs_no_compiler():
    subprocess.run([sys.executable, "-c", "import sys, sim.settings; sys.exit('numba' in sys.modules)"], check=True)
