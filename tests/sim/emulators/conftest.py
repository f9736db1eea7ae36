import pytest

from sim.emulators.bench import EmulatedBench
from sim.emulators.process import BenchSpec
from sim.settings import SimChannel, SimSettings


@pytest.fixture
def bench():
    with EmulatedBench(BenchSpec(sim=SimSettings(channel=SimChannel(cable_loss_db=44)))) as bench:
        yield bench
