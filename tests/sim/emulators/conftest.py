import pytest

from sim.emulators.bench import EmulatedBench


@pytest.fixture
def bench():
    with EmulatedBench() as bench:
        yield bench
