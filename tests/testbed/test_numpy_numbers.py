"""Each public name gives the same result for numpy's numbers as for Python's."""

import inspect
import json
import pickle
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import testbed
from tests.released.read_back import plain

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
CARRIER_HZ = float(np.float32(5.53e9))
CASES = {}
_folders = count()


def as_array(value):
    """Floats in single precision, so the cases use values that it holds exactly."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == float else array


def as_scalar(value):
    return tuple(map(as_scalar, value)) if isinstance(value, list | tuple) else as_array(value)[()]


def case(*names):
    """Registers a function of `n`, which makes a number or a list of the kind under test."""

    def register(function):
        CASES[function] = names
        return function

    return register


def new_folder():
    return f"out-{next(_folders)}"


def small_rig():
    return testbed.load_rig(RELEASED / "small-panel.toml")


def small_layout():
    return testbed.PanelLayout(4, 4)


def instrument(n):
    weights, rng = np.exp(1j * np.arange(16)), np.random.default_rng(0)
    return lambda pattern: n(float(np.float32(abs(3 + weights @ (2.0 * pattern.ravel() - 1) + rng.normal() / 9) ** 2)))


@case("Capture", "DeviceSetup", "RadioSettings", "Range")
def what_a_users_radio_reports(n):
    """A rig makes the `DeviceSetup`, from settings that are plain already."""
    settings = testbed.RadioSettings(n(CARRIER_HZ), n(4e6), n(20))
    capture = testbed.Capture(np.zeros(4, np.complex64), n(False), n(False), settings, n(0.5))
    stored = json.dumps([capture.clipped, capture.overflowed, capture.time_s, settings.frequency_hz + 1])
    return stored, testbed.Range(n(0), n(CARRIER_HZ), n(1)).nearest(5e9 + 1)


@case("load_rig")
def rig_keys(n):
    keys = {
        "sim.seed": n(1),
        "frequency_hz": n(CARRIER_HZ),
        "rx_gain_db": n(30),
        "allowed_band_hz": n([2.0**32, 1.375 * 2**32]),
        "sim.rx.position_m": n([0.5, 0, 2]),
        "sim.panel": {"stuck": n([[1, 2], [3, 4]]), "far_field": n(True), "wiring": n(["flipped_left_right"])},
        "sim.channel.schedule": [],
        "panel.rows": n(8),
    }
    return testbed.load_rig("sim").with_keys(keys)


@case("PanelLayout", "BenchGeometry")
def geometry(n):
    layout = testbed.PanelLayout(n(4), n(8), n(1 / 64), n(1 / 32))
    bench = testbed.BenchGeometry(n((-1.0, 0.0, 1.5)), n((0.25, 0.0, 2.0)))
    return repr(layout), hash(layout), repr(bench), hash(bench), layout.element_positions_m()


@case("TilePlace")
def tiles(n):
    places = [testbed.TilePlace(n((right_m, 0.0, 0.0)), n((15, 0, 0))) for right_m in (-0.25, 0.25)]
    layout = testbed.PanelLayout(states=n(3), reflections=n([[0, 0], [-1, 120], [-2, 240]])).tiled(places)
    return repr(layout), hash(layout), layout.element_positions_m()


@case("open_rig")
def devices(n):
    with testbed.open_rig("sim") as rig:
        accepted = [rig.set_frequency(n(CARRIER_HZ)), rig.set_sample_rate(n(2e6))]
        accepted += [rig.tx.set_gain(n(-20.25)), rig.rx.set_gain(n(30))]
        rig.begin_point(n(3), n(1000.5))
        rig.tx.transmit(np.ones(16))
        rig.clock.sleep(n(0.25))
        return repr(accepted), rig.rx.capture(n(64)), repr(rig.clock.now_s())


@case("map_elements", "ElementMaps")
def element_maps(n):
    small = testbed.load_rig("sim").with_keys(
        {"panel.rows": 4, "panel.columns": 4, "instruments.vna.model": "analyser"}
    )
    with testbed.open_rig(small) as rig, testbed.ChannelMeter(rig, 2e6, receiver="vna") as meter:
        return np.abs(testbed.map_elements(meter, n(3)).responses).tolist()


@case("ChannelMeter", "ChannelReference")
def channel_meter(n):
    with testbed.open_rig("sim") as rig, testbed.ChannelMeter(rig, n(2e6), n(8), n(-10.25), None, n(-24.0)) as meter:
        return np.abs(meter.read()).tolist()


@case("capture_switching")
def capture_switching(n):
    with testbed.open_rig("sim") as rig:
        return testbed.capture_switching(rig, [np.eye(16)], n(4096), n(0.25), n(0.5)).changes_s.tolist()


@case("PowerMeter")
def power_meter(n):
    with testbed.open_rig("sim") as rig, testbed.PowerMeter(rig, n(-20.25), n(4096)) as meter:
        return meter.read()


@case("FrameLink")
def frame_link(n):
    with testbed.open_rig("sim") as rig, testbed.FrameLink(rig, "qpsk", n(64), n(1)) as link:
        return repr(link.aim_at(n(8.5))), link.count(n(10), n(1000))


@case("Sounder")
def sounder(n):
    model = RELEASED / "classifier"
    with testbed.open_rig(small_rig()) as rig, testbed.Sounder(rig, model, n(20e6), n(2), n(-12.5)) as sounder:
        return sounder.snapshot()


@case("run_experiment", "estimate_experiment")
def experiment(n):
    grid = {"tx_gain_db": n([-30.5, -20]), "sim.rx.position_m": n([[0.5, 0.0, 2.0]]), "repeats": n(2)}
    table = {"measure": "power", "grid": grid, "stop": {"readings": n(2)}, "reference_every": n(2)}
    run = testbed.run_experiment(table, new_folder(), seed=n(2), workers=n(1), report=n(False))
    estimate = testbed.estimate_experiment(table, seed=n(2), workers=n(1))
    return run.record.experiment, run.results.drop(columns="finished_at"), estimate.points


@case("Modem", "SingleCarrier", "Burst")
def modem(n):
    modem = testbed.Modem("qpsk", n(4e6), n(3), waveform=testbed.SingleCarrier(n(3)))
    burst = modem.modulate(b"hello", n(3))
    frames = modem.demodulate(np.pad(burst, 200) * np.exp(0.01j * np.arange(len(burst) + 400)))
    return modem.burst_samples(n(5)), modem.messages(b"hello", n(3)), burst, frames


@case("Ofdm")
def ofdm(n):
    return testbed.Modem("qpsk", waveform=testbed.Ofdm(n(128), n(100), n(8))).modulate(b"hello")


@case("replay", "ReplayReceiver")
def recording(n):
    path = RELEASED / "recorded-run/recordings/point-000000.sigmf-meta"
    with testbed.ReplayReceiver(path, n(4e6)) as receiver:
        receiver.position = n(1001)
        captures = [receiver.capture(n(100)), receiver.capture(n(100))]
    frames = []
    return captures, testbed.replay(path, sample_rate_hz=n(4e6), on_frame=frames.append), frames


@case("symbol_error_rate", "Impairments")
def error_rate(n):
    channel = testbed.Impairments(n(4.5), n(2), n(1.0))
    counted = testbed.symbol_error_rate("qpsk", n(3.5), n(2e3), n(1), stop_at_errors=n(10), distort=channel.distort)
    return repr(channel), counted, testbed.Impairments.of_rig("sim", n(-12.5))


@case("train_model")
def training(n):
    model = testbed.train_model(n(1), n(2), n(1), esn0_db=n(3.5), steps=n(5), learning_rate=n(2.0**-10))
    return testbed.load_model(model.save(new_folder()))


@case("packet_error_rate", "LdpcCode")
def coded_error_rate(n):
    code = testbed.LdpcCode("2/3", n(20))
    counted = testbed.packet_error_rate("qpsk", code, n(0.5), n(20), n(1), packet_bytes=n(10), stop_at_errors=n(10))
    soft_bits = testbed.load_model("qpsk").soft_bits(n([0.5, -1.0]), n(0.25))
    return code.name, code.coded_bits(n(100)), counted, soft_bits.tolist()


@case("compile_model")
def compiling(n):
    import torch

    points = torch.tensor([[1.0, 0, 1, 0], [-1, 0, -1, 0]])
    encoder, decoder = torch.nn.Embedding.from_pretrained(points), torch.nn.Linear(4, 2, bias=False)
    decoder.weight.data = points
    model = testbed.compile_model(encoder, decoder, n(1), n(2), seed=n(1), record={"losses": n([0.5, 0.25])})
    return model.record, testbed.load_model(model.save(new_folder()))


@case("finetune_model")
def finetuning(n):
    from testbed.learn.finetune import save_finetuning

    with testbed.open_rig("sim") as rig:
        options = {"seed": n(1), "rounds": n(1), "tx_gain_db": n(-30.5), "baselines": n(False)}
        result = testbed.finetune_model(rig, "qpsk", **options)
    return repr(result.settings), testbed.load_model(save_finetuning(result, new_folder()))


@case("search_pattern")
def search(n):
    options = {"budget": n(16), "seed": n(1), "minimise": n(False), "group": n((1, 2)), "clip_power": n(1e6)}
    testbed.search_pattern(instrument(n), small_layout(), n(CARRIER_HZ), out=(out := new_folder()), **options)
    return testbed.load_search(out)


@case("compare_methods")
def comparison(n):
    return testbed.compare_methods(instrument(n), small_layout(), n(CARRIER_HZ), budget=n(16), out=new_folder())


@case("locate_receiver", "Location")
def locating(n):
    with testbed.open_rig("sim") as rig:
        options = {"tx_error_m": n(2.0**-6), "within_deg": n(60.0), "bandwidth_hz": n(2e6), "tx_gain_db": n(-10.25)}
        return testbed.locate_receiver(rig, n(16), seed=n(1), **options).record()


@case("track_pattern", "track_receiver")
def tracking(n):
    counts = {"opening_readings": n(32), "seed": n(1)}
    track = testbed.track_pattern(instrument(n), small_layout(), n(CARRIER_HZ), readings=n(36), **counts)
    with testbed.open_rig(small_rig()) as rig:
        options = {"payload_bytes": n(16), "held_every": n(4), "tx_gain_db": n(-10.25), **counts}
        return track.powers, testbed.track_receiver(rig, n(0.125), out=new_folder(), **options).results


@case("send_file")
def sending(n):
    (folder := Path(new_folder())).mkdir(exist_ok=True)
    (folder / "file").write_bytes(b"across")
    options = {"pattern": "plain", "tx_gain_db": n(-10.25), "patience_s": n(0.5), "seed": n(1), "folder": new_folder()}
    with testbed.open_rig(small_rig()) as rig:
        return testbed.send_file(rig, folder / "file", folder / "copy", **options).results


@case("benchmark_methods", "RoomFamily", "Room", "SearchMeter")
def benchmark(n):
    family = testbed.RoomFamily(layout=small_layout(), frequency_hz=n(CARRIER_HZ), distance_m=n((1.0, 2.5)))
    options = {"rooms": n(2), "budgets": n([16]), "seed": n(1), "workers": n(1), "report": n(False)}
    found = testbed.benchmark_methods(["random"], families=family, out=new_folder(), **options)
    return found.results, testbed.Room(family, n(1), n(5.0)).best_power


@case("fit_channel")
def channel(n):
    patterns = small_layout().random_patterns(np.random.default_rng(0), 8)
    return testbed.fit_channel(patterns, n([1.0, 2, 3, 4, 5, 6, 7, 8]), small_layout(), n(CARRIER_HZ))


@case("search_rig")
def search_on_rig(n):
    with testbed.open_rig(small_rig()) as rig:
        return testbed.search_rig(rig, budget=n(16), seed=n(1), method="far-field")


@case("compare_on_rig")
def objective_on_rig(n):
    options = {"objective": "capacity", "bandwidth_hz": n(2e6), "noise_power": n(2.0**-10), "budget": n(10)}
    with testbed.open_rig("sim") as rig:
        return testbed.compare_on_rig(rig, methods=["random"], **options).record()


@case("train_selector", "choose_beam")
def selector(n):
    settings, options = small_rig(), {"probes": n(4), "steps": n(2), "seed": n(1)}
    trained = testbed.train_selector(settings.panel.layout, n(CARRIER_HZ), settings.bench, **options)
    with testbed.open_rig(settings) as rig:
        choice = testbed.choose_beam(rig, trained, lambda pattern: n(float(pattern[:2].sum())))
    return choice, testbed.load_selector(trained.save(new_folder()))


@case("generate_scenarios")
def scenarios(n):
    return testbed.generate_scenarios(n(8), n(2.0**31), n(1), n(20e6), n((40.0, 100.0)))


@case("train_classifier")
def classifier(n):
    values, labels = [[row % 2 + row / 64, row % 3] for row in range(20)], ["a", "b"] * 10
    groups = [row // 2 for row in range(20)]
    trained = testbed.train_classifier(n(values), n(labels), n(["x", "y"]), n(groups), n(1)).classifier
    return trained.digest, trained.predict({"x": n(0.25), "y": n(1)})


@case("calibrate_rig")
def calibration(n):
    rig = testbed.load_rig("sim").with_keys({"sim.channel.cable_loss_db": 40})
    options = {"cable_loss_db": n(40.5), "antenna_gains_dbi": n(2.25), "seed": n(1), "compare": n(False)}
    profile = testbed.calibrate_rig(rig, new_folder(), only=n(["level", "clock"]), **options).profile
    return profile.level, profile.clock


@case("make_twin")
def twin(n):
    made = testbed.make_twin(RELEASED / "calibration", new_folder(), None, n(1 / 32), n(1))
    return made.rig_file.read_text().splitlines()[1:], made.costs


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_numpy_numbers_give_the_same_result(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = plain(function(lambda value: value))
    assert plain(function(as_scalar)) == expected
    assert plain(function(as_array)) == expected


def test_every_public_name_that_takes_a_number_has_a_case():
    def takes_a_number(name):
        public = getattr(testbed, name)
        if inspect.isclass(public) and issubclass(public, Exception):
            return False
        annotations = [parameter.annotation for parameter in inspect.signature(public).parameters.values()]
        return any(kind in (int, float, int | None, float | None) for kind in annotations)

    assert set(filter(takes_a_number, testbed.__all__)) <= {name for names in CASES.values() for name in names}


def test_a_public_function_keeps_its_help_and_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(testbed.search_pattern)) is testbed.search_pattern
    assert "budget" in inspect.signature(testbed.search_pattern).parameters
    assert testbed.search_pattern.__doc__.startswith("Find the pattern")


def test_a_small_integer_type_does_not_wrap_in_a_panels_size():
    assert testbed.PanelLayout(np.uint8(16), np.uint8(16)).size == 256


@pytest.mark.parametrize(("value", "shown"), [(np.float32(1.5), "1.5"), (np.arange(2), r"\[0, 1\]")])
def test_a_wrong_numpy_value_is_refused_as_pythons_would_be(value, shown):
    with pytest.raises(testbed.InputError, match=f"sim.seed = {shown} is not valid: use a whole number"):
        testbed.load_rig("sim").with_keys({"sim.seed": value})
