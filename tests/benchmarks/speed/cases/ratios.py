"""What users wait for, each beside what it is held against: python -m tests.benchmarks.speed ratios

RELEASE_TREE names a checkout of an earlier version, to run the same commands in. SIONNA_PYTHON is as for other cases.
"""

import os
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import testbed
from testbed.measure import FrameCycle
from tests.benchmarks.speed.harness import COMMAND, Job, as_file, case, command, new_folders, peer_rate, seconds_of

RELEASE_TREE = os.environ.get("RELEASE_TREE")
SCHEMES, GAINS_DB = ["qpsk", "64qam"], [-26, -21]
OFDM_ESN0_DB = 10


def sweep(symbols, repeats=1):
    """Every point runs to its budget, so the work is known."""
    grid = {"pattern": "bench", "scheme": SCHEMES, "tx_gain_db": GAINS_DB, "repeats": repeats}
    return {"grid": grid, "stop": {"errors": 10**9, "symbols": symbols}}


def run_alone(experiment, rig="sim"):
    return testbed.run_experiment(experiment, tempfile.mkdtemp(dir="."), rig=rig, workers=1, report=False)


def cpu_seconds_of(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def seconds_to_first_line(words, **environment):
    started = time.perf_counter()
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=os.environ | environment
    ) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - started
        process.stdout.read()
    assert process.returncode == 0, words
    return seconds


def beside_release(seconds_in, repeats):
    """`seconds_in` takes environment variables. The two trees take turns."""
    if RELEASE_TREE is None:
        return f"{min(seconds_in() for _ in range(repeats)):.2f} s"
    turns = [(seconds_in(), seconds_in(PYTHONPATH=RELEASE_TREE)) for _ in range(repeats)]
    ours, theirs = map(min, zip(*turns, strict=True))
    return f"{ours:.2f} s, {ours / theirs:.2f} of the earlier version's {theirs:.2f} s"


@case("Error-rate sweep of 4 points", "Python", [4_000_000], "symbols each", "symbol")
def sweep_overhead(symbols):
    def simulating_and_receiving_s(points):
        """As many samples as the sweep captures, of a cycle that is already on the air."""
        seconds = 0
        for point in points.itertuples():
            modem = testbed.Modem(point.scheme)
            cycle = FrameCycle.longest(modem, seed=0)
            with testbed.open_rig("sim") as rig:
                rig.panel.set_pattern(rig.panel.layout.pattern_from_hex(point.pattern_hex))
                rig.tx.set_gain(point.tx_gain_db)
                rig.rx.set_gain(point.rx_gain_db)
                rig.tx.transmit(cycle.waveform(modem))
                captures, started = round(point.frames_sent / cycle.frames), time.process_time()
                for _ in range(captures):
                    assert len(modem.demodulate(rig.rx.capture(cycle.capture_samples(modem)).iq)) >= cycle.frames
                seconds += (time.process_time() - started) * point.frames_sent / (captures * cycle.frames)
        return seconds

    def against(_):
        points = work().results
        ratio = statistics.median(cpu_seconds_of(work) / simulating_and_receiving_s(points) for _ in range(3))
        return f"{ratio:.2f}× the CPU time of its simulator and receiver alone"

    work = partial(run_alone, sweep(symbols))
    run_alone(sweep(1))
    yield Job(work, 4 * symbols, against=against)


@case("Error-rate sweep of 4 points", "emulators", [4_000_000], "symbols each", "symbol")
def air_share(symbols):
    def against(seconds):
        points = runs[-1].results
        samples = [testbed.Modem(scheme).burst_samples(1024) for scheme in points.scheme]
        return f"{(points.frames_sent @ samples) / rig.settings.sample_rate_hz / seconds:.0%} of it is counted air"

    with testbed.open_rig("emulated") as rig:
        runs = [run_alone(sweep(1), rig)]
        yield Job(lambda: runs.append(run_alone(sweep(symbols), rig)), 4 * symbols, against=against)


@case("Simulated link: OFDM, 16-QAM, LDPC at rate 1/2, beside Sionna", "Python", [1000], "frames", "bit")
def coded_ofdm(frames):
    """Ours includes the radios' faults, and finding each frame's timing and carrier. The peer has neither."""
    settings = testbed.load_rig("sim").with_keys({"sample_rate_hz": 20e6})
    with testbed.open_rig(settings) as rig, testbed.FrameLink(rig, "16qam", waveform="ofdm", code="ldpc-1/2") as link:
        link.aim_at(OFDM_ESN0_DB)
        work = partial(link.count, min_errors=frames, max_symbols=frames * len(link.modem.messages(bytes(1024))))
        tally = work()
        assert tally.packet_errors < 0.01 * frames
        yield Job(work, tally.payload_bits, partial(peer_rate, "Sionna", "sionna_coded_ofdm.py", OFDM_ESN0_DB))


@case("`search`, and the time until its answer is printed", "CLI", [64], "readings")
def search_answer(budget):
    def against(_):
        with testbed.open_rig("sim") as rig:
            search_s = min(seconds_of(partial(testbed.search_rig, rig, budget=budget)) for _ in range(3))
        words = [*COMMAND, "search", "--budget", str(budget)]
        return f"{beside_release(partial(seconds_to_first_line, words), 3)}; the search alone is {search_s:.2f} s"

    command("search", "--budget", 16)
    yield Job(partial(command, "search", "--budget", budget), against=against)


@case("`report` of a sweep", "CLI", [4], "points")
def drawing(points):
    def seconds_in(**environment):
        """Each tree draws the folder that it wrote."""
        folder = "release" if environment else "ours"
        if not Path(folder).exists():
            seconds_to_first_line([*COMMAND, "run", path, "--out", folder, "--workers", "1"], **environment)
        return seconds_to_first_line([*COMMAND, "report", folder], **environment)

    def against(_):
        times = beside_release(seconds_in, 2)
        counts = [str(len([*folder.glob("*.png")])) for folder in sorted(Path().glob("*/figures"))]
        return f"{times}, for {' and '.join(counts)} figures"

    path = as_file(sweep(100_000))
    seconds_in()
    yield Job(partial(command, "report", "ours"), against=against)


@case("First `run` of a sweep, and the part of it that is compiling", "CLI", [4], "points")
def first_run(points):
    def run(**environment):
        words = [*COMMAND, "run", path, "--workers", "1", "--out", next(folders)]
        return seconds_to_first_line(words, **environment)

    def compiling_s(**environment):
        with_new_cache = partial(run, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir="."), **environment)
        return with_new_cache() - with_new_cache()

    path, folders = as_file(sweep(1)), new_folders()
    yield Job(partial(run, NUMBA_CACHE_DIR="cache"), against=lambda _: beside_release(compiling_s, 2))


@case("Sweep on two workers, with its report", "CLI", [24], "points")
def two_workers(points):
    def run(workers):
        command("run", path, "--workers", workers, "--out", next(folders))

    def against(_):
        turns = [[seconds_of(partial(run, workers)) for workers in (1, 2)] for _ in range(3)]
        least, middle, most = sorted(alone_s / shared_s for alone_s, shared_s in turns)
        alone_s = statistics.median(alone_s for alone_s, _ in turns)
        return f"{middle:.2f}× as fast as one worker's {alone_s:.1f} s; three turns gave {least:.2f} to {most:.2f}"

    run_alone(sweep(1))
    path, folders = as_file(sweep(4_000_000, points // 4)), new_folders()
    yield Job(partial(run, 2), against=against)
