"""Has release 0.1.0 write a small example of every stored format into a new folder. See README.md."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import numpy as np
from read_back import READERS, expected_file, read_back

import testbed

RELEASE_DIGEST = "cd3c43400ecc6061"
SOURCE = Path(testbed.__file__).parents[1]
REBUILT = ("**/report.html", "**/figures", "*/setup.csv", "*calibration/*.csv", "twin/results.csv", "*/.lock")

SETTINGS_FILES = {
    "small-panel.toml": """\
version = 1
level_reference_db = 17
tx_gain_db = -10
panel = { device = "sim", rows = 6, columns = 8 }
bench = { tx_m = [-1.0, 0.0, 1.7], rx_m = [0.2, 0.0, 2.0] }
sim = { seed = 3, tx.antenna_gain_dbi = 2, rx.antenna_gain_dbi = 2 }
""",
    "hardware.toml": """\
frequency_hz = 5.6e9
max_tx_gain_db = -15
allowed_band_hz = [5.5e9, 5.7e9]
tx = { device = "pluto", uri = "ip:tx.invalid" }
rx = { device = "pluto", uri = "ip:rx.invalid" }

[panel]
device = "serial"
port = "COM7"
model = { rows = 8, columns = 12, pitch_x_m = 0.025, pitch_y_m = 0.025, prefix = "SET ", ok_reply = "OK" }
""",
    "nodes.toml": """\
tx = { node = "tcp://127.0.0.1:5560" }
rx = { node = "tcp://127.0.0.1:5561" }
panel = { device = "serial", port = "COM7", model = "opensourceris" }
""",
    "errors.toml": """\
title = "Errors on poor radios"
rig = "poor-radios-corrected.toml"
search_budget = 32
payload_bytes = 128
stop = { errors = 20, symbols = 2000 }
grid = { pattern = "search", scheme = ["trained-model", "qpsk"], esn0_db = { start = 6, stop = 9, step = 3 } }
""",
    "power.toml": """\
rig = "small-panel.toml"
measure = "power"
seed = 5
order = "random"
reference_every = 6
compare = ["stripes:4"]
stop.readings = 3

[grid]
sim.rx.position_m = [[0.2, 0.0, 2.0], [0.4, 0.0, 2.0]]
pattern = ["plain", "random:2", "bench", "pattern.csv", "selector"]
""",
    "scenario.toml": """\
rig = "small-panel.toml"
measure = "scenario"
scenario_model = "classifier"
stop.readings = 2
grid.sim.room.obstruction_db = [0, 30]
grid.repeats = 2
""",
    "recorded.toml": """\
rig = "poor-radios.toml"
record = true
payload_bytes = 64
stop.symbols = 200
grid = { pattern = "./search", scheme = "traced-model", esn0_db = [5, 9], sim.tx.external_gain_db = [0, -90] }
""",
    "pattern.csv": "# stripes with a notch\n" + "1,1,0,0,1,1,0,0\n" * 5 + "0,1,0,0,1,1,0,1\n",
}


def command(*arguments):
    subprocess.run([sys.executable, "-m", "testbed", *map(str, arguments)], check=True)


def killed(job):
    """Runs one of this file's functions in a process that ends in SIGKILL."""
    status = subprocess.run([sys.executable, __file__, ".", job.__name__]).returncode
    assert status == -signal.SIGKILL, f"{job.__name__} ended with status {status}"


def kill_at(task, count):
    def progress(name, done, total):
        if name == task and done >= count:
            os.kill(os.getpid(), signal.SIGKILL)

    return progress


def corrected_rig():
    """A rig file's `profile` would be stored as an absolute path, which names this machine's folders."""
    return testbed.load_rig("poor-radios.toml").with_keys({"profile": "calibration/profile.json"})


def write_settings_files():
    for name, text in SETTINGS_FILES.items():
        Path(name).write_text(text)
    poor_radios = (SOURCE / "docs/examples/poor-radios.toml").read_text()
    Path("poor-radios.toml").write_text(poor_radios)
    Path("poor-radios-corrected.toml").write_text('profile = "calibration/profile.json"\n' + poor_radios)


def write_models():
    from torch import manual_seed, nn

    command("train", "--bits", 2, "--uses", 2, "--out", "trained-model")
    manual_seed(0)
    encoder = nn.Sequential(nn.Embedding(16, 8), nn.ReLU(), nn.Linear(8, 4))
    decoder = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16))
    testbed.train_model(4, 2, encoder=encoder, decoder=decoder, steps=800, name="traced").save("traced-model")
    options = ["--rounds", 4, "--tx-gain-db", -34, "--no-baselines"]
    command("finetune", "--model", "trained-model", *options, "--out", "finetuned-model")


def write_selector():
    from torch import nn

    def network(inputs, beams):
        return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, beams))

    rig = testbed.load_rig("small-panel.toml")
    testbed.train_selector(rig.panel.layout, rig.frequency_hz, rig.bench, probes=8, network=network).save("selector")


def write_calibrations():
    command("calibrate", "--rig", "poor-radios.toml", "--compare", "--out", "calibration")
    command("twin", "calibration", "--scheme", "16qam", "--ser", 0.02, "--out", "twin")
    cabled = testbed.load_rig("sim").with_keys({"sim.channel.cable_loss_db": 40})
    testbed.calibrate_rig(cabled, "cable-calibration", cable_loss_db=40, drift_s=120)


def write_searches():
    command("search", "--rig", "poor-radios.toml", "--out", "search")
    with testbed.open_rig(corrected_rig()) as rig:
        testbed.search_rig(rig, budget=32, out="corrected-search")
    killed(search_until_killed)

    layout, rng = testbed.PanelLayout(4, 4), np.random.default_rng(0)
    weights = np.exp(1j * np.arange(16))
    testbed.compare_methods(
        lambda pattern: abs(3 + weights @ (2.0 * pattern.ravel() - 1) + 0.1 * rng.normal()) ** 2,
        *(layout, 5.53e9),
        budget=20,
        out="comparison",
    )


def search_until_killed():
    with testbed.open_rig("small-panel.toml") as rig:
        testbed.search_rig(rig, out="killed-search", progress=kill_at("Searching", 20))


def write_scenarios():
    from testbed.learn.scenario.sound_run import sound_rig

    for label, obstruction_db in (("open", 0), ("blocked", 30)):
        for site in range(5):
            keys = {"sim.room.obstruction_db": obstruction_db, "sim.rx.position_m": [0.2 * site, 0.0, 2.0]}
            with testbed.open_rig(testbed.load_rig("small-panel.toml").with_keys(keys)) as rig:
                shutil.rmtree(sound_rig(rig, snapshots=3, label=label, record=Path("scenes.csv"), out=Path("site")))
    command("scenario", "train", "scenes.csv", "--out", "classifier")
    command("scenario", "sound", "--rig", "small-panel.toml", "--model", "classifier", "--out", "sounding")
    killed(sound_until_killed)


def sound_until_killed():
    from testbed.learn.scenario.sound_run import sound_rig

    with testbed.open_rig("small-panel.toml") as rig:
        sound_rig(rig, "classifier", out=Path("killed-sounding"), progress=kill_at("Sounding", 3))


def write_runs():
    killed(count_errors_until_killed)
    killed(read_powers_until_killed)
    killed(classify_until_killed)
    testbed.run_experiment("recorded.toml", "recorded-run", workers=1)
    testbed.overlay_runs(["killed-errors-run", "recorded-run"], "overlay")


def count_errors_until_killed():
    progress = kill_at("Measuring points", 3)
    testbed.run_experiment("errors.toml", "killed-errors-run", rig=corrected_rig(), workers=1, progress=progress)


def read_powers_until_killed():
    """On two workers, and killed while a row that came before its turn is in `.waiting/`."""

    def progress(task, done, total):
        if task == "Measuring points" and done == 0:
            time.sleep(30)  # the second worker loads meanwhile
        if task == "Measuring points" and done >= 3 and any(Path("killed-power-run/.waiting").glob("*.json")):
            os.kill(os.getpid(), signal.SIGKILL)

    testbed.run_experiment("power.toml", "killed-power-run", workers=2, progress=progress)


def classify_until_killed():
    testbed.run_experiment("scenario.toml", "killed-scenario-run", workers=1, progress=kill_at("Measuring points", 2))


def write_papers():
    from testbed.apps.reproduce.autoencoder import reproduce_autoencoder
    from testbed.apps.reproduce.autoencoder_record import Widths

    reproduce_autoencoder("autoencoder-paper", widths=Widths((16,), (16, 16), (24, 24)), steps=200, lowest_ser=1e-2)
    command("scenario", "generate", "--links", 60, "--out", "links.csv")
    command("scenario", "generate", "--links", 40, "--seed", 1, "--out", "test.csv")
    command("reproduce", "scenario", "--train", "links.csv", "--test", "test.csv", "--out", "scenario-paper")
    Path("test.csv").unlink()


def write_expected():
    for pattern in REBUILT:
        for path in list(Path().glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    Path("expected").mkdir(exist_ok=True)
    for name in READERS:
        expected_file(Path(), name).write_bytes(msgspec.json.encode(read_back(Path.cwd(), name)) + b"\n")


def source_digest():
    packages = ("calibration", "firmware_interface", "sim", "testbed")
    paths = sorted(path for package in packages for path in (SOURCE / package).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


STEPS = (
    write_settings_files,
    write_models,
    write_selector,
    write_calibrations,
    write_searches,
    write_scenarios,
    write_runs,
    write_papers,
    write_expected,
)

if __name__ == "__main__":
    if source_digest() != RELEASE_DIGEST:
        sys.exit(f"{SOURCE} is not release 0.1.0: put a checkout of commit f617e7e on PYTHONPATH")
    folder, *names = sys.argv[1:]
    Path(folder).mkdir(exist_ok=bool(names))
    os.chdir(folder)
    for step in [globals()[name] for name in names] or STEPS:
        step()
