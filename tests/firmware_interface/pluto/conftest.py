from contextlib import ExitStack

import pytest

from firmware_interface.pluto.radios import PlutoEnd, open_radios
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.settings import TransmitLimits
from sim.emulators.bench import EmulatedBench
from sim.emulators.process import BenchSpec
from sim.settings import SimChannel, SimSettings


@pytest.fixture
def variant():
    """Keys of `BenchSpec`. A test names other radios by giving this as a parameter."""
    return {}


@pytest.fixture
def bench(libiio, variant):
    with EmulatedBench(BenchSpec(sim=SimSettings(channel=SimChannel(cable_loss_db=44)), **variant)) as bench:
        yield bench


@pytest.fixture
def radios(bench):
    """Opens the bench's Plutos. `tx` and `rx` change keys of their settings, or with None leave an end out."""
    with ExitStack() as stack:

        def open_ends(tx=(), rx=(), frequency_hz=5.53e9, sample_rate_hz=4e6, limits=None, **keys):
            ends = {
                name: PlutoSettings(**{"uri": server.uri, "timeout_s": 20} | keys | dict(own))
                for name, server, own in (("tx", bench.tx, tx), ("rx", bench.rx, rx))
                if own is not None
            }
            transmitters, receivers = (
                [PlutoEnd(name, ends[name], frequency_hz, limits or TransmitLimits())] if name in ends else []
                for name in ("tx", "rx")
            )
            opened = open_radios(transmitters, receivers, sample_rate_hz)
            return [stack.enter_context(opened[name]) if name in opened else None for name in ("tx", "rx")]

        yield open_ends
