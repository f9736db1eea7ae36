"""An instrument that transmits, such as a signal generator, is silenced wherever a transmitter is."""

import json
import threading

import pytest

from testbed import DeviceError, InputError, MeasurementError, load_rig, open_rig, run_experiment
from testbed.apps.doctor.silence import silence_left_on, silence_rig
from testbed.rig import unconfirmed
from testbed.rig.hosting import host_roles
from testbed.rig.left_on import record_files
from testbed.rig.nodes.client import silence_node
from tests.testbed.rig.test_own_devices import TONE, own, settings_of  # noqa: F401  (a fixture)

# ruff: noqa: F811

ANY_PORT = "tcp://127.0.0.1:0"


@pytest.fixture
def bench(own):
    return settings_of(instruments={"source": own("Generator", "source")})


@pytest.fixture(params=["here", "behind a node"])
def reached(request, bench):
    if request.param == "here":
        yield bench
    else:
        with host_roles(bench, None, ANY_PORT) as node:
            yield settings_of(instruments={"source": {"node": node.address}})


def test_it_opens_silent_and_is_silenced_on_request_and_on_closing(own, reached, tmp_path):
    (tmp_path / "source").write_text('{"on": true}')
    with open_rig(reached) as rig:
        assert not own.state("source")["on"]
        rig.instruments["source"].emit(-10)
        rig.silence()
        assert not own.state("source")["on"]
        rig.instruments["source"].emit(-10)
        on_record = len(record_files())
    assert not own.state("source")["on"] and len(record_files()) == on_record - 1


def test_a_node_silences_it_without_a_coordinator(own, bench):
    with host_roles(bench, None, ANY_PORT) as node:
        node._hosted.instruments["source"].emit(-10)
        silence_node("the node", node.address)
        assert not own.state("source")["on"]


def test_one_that_fails_leaves_no_radio_on_and_is_found_again_by_the_silence_command(own, tmp_path):
    instruments = {"source": own("Generator", "source")}
    rig = open_rig(settings_of(tx=own("FileTransmitter", "tx"), instruments=instruments, max_tx_gain_db=10))
    rig.tx.transmit(TONE)
    rig.instruments["source"].emit(-10)
    (tmp_path / "jammed").touch()
    for way_out in (rig.silence, rig.close):
        with pytest.raises(DeviceError, match="source could not be switched off: RuntimeError") as caught:
            way_out()
        assert caught.value.device == "source" and not own.state("tx")["on"]
    assert "may still be transmitting" in "".join(unconfirmed.TRANSMITTERS.values())
    (tmp_path / "jammed").unlink()
    assert [each.silent for each in silence_left_on()] == [True]
    assert not own.state("source")["on"] and not record_files()


def test_the_silence_command_opens_no_other_instrument_of_a_rig(own):
    settings = settings_of(instruments={"source": own("Generator", "source"), "heat": own("Thermometer", "heat")})
    assert [(each.radio.split()[0], each.silent) for each in silence_rig(settings)] == [("source", True)]
    assert not own.state("source")["on"]


def test_a_call_under_way_in_another_thread_does_not_undo_the_silence(own, bench):
    began, may_go_on = threading.Event(), threading.Event()
    with open_rig(bench) as rig:
        emitting = threading.Thread(target=rig.instruments["source"].emit_between, args=(began, may_go_on))
        emitting.start()
        began.wait()
        threading.Timer(0.05, may_go_on.set).start()
        rig.silence()
        emitting.join()
        assert not own.state("source")["on"]


def test_a_class_that_replaces_silence_is_refused(own):
    with pytest.raises(InputError, match="name your method `_silence`"):
        open_rig(settings_of(instruments={"source": own("OwnSilence", "source")}))


def read_source(rig, point):
    if point["step"] == 1:
        raise MeasurementError("too weak")
    return {"sent_dbm": json.loads(rig.instruments["source"].path.read_text()).get("power_dbm", -999)}


def test_a_sweep_switches_it_on_again_after_a_failed_point_has_silenced_it(own, tmp_path):
    rig = load_rig("sim").with_keys({"instruments.source": own("Generator", "source")})
    experiment = {
        "grid": {"power_dbm": [-20, -10], "step": [0, 1, 2]},
        "set": {"power_dbm": "source.emit"},
        "measure": read_source,
    }
    rows = run_experiment(experiment, tmp_path / "run", rig=rig, workers=1, report=False).results
    measured = rows.dropna(subset="sent_dbm")
    assert len(measured) == 4 and (measured.sent_dbm == measured.power_dbm).all()
    assert not own.state("source")["on"]
