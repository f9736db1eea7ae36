"""The live view: update rate, memory, cost to a run, and the IQ tap into GNU Radio.

usage: python -m tests.benchmarks.bench_monitor [rate] [memory] [cost] [tap]
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import zmq

import testbed
from testbed.rig.live.feed import dropping_socket
from tests.testbed.apps.monitor.browser import CHROMIUM, FLAGS, open_page

GNURADIO_PYTHON = os.environ.get("GNURADIO_PYTHON", "/usr/bin/python3")
SWEEP = """
grid = { scheme = "16qam", tx_gain_db = { start = -30, stop = -16, step = 2 } }
stop = { errors = 1_000_000_000, symbols = %d }
"""
COUNT_NEW_SPECTRA_DRAWN = """async (seconds) => {
  const plot = Bokeh.index.roots.find((view) => document.getElementById("spectrum").contains(view.el));
  const source = plot.model.document.get_model_by_name("spectrum"), drawn = new Set(), start = performance.now();
  const note = () => drawn.add(source.data);
  plot.repainted.connect(note);
  await new Promise((done) => setTimeout(done, 1000 * seconds));
  plot.repainted.disconnect(note);
  return 1000 * drawn.size / (performance.now() - start);
}"""


@contextmanager
def running(words):
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()


def command(*arguments):
    return running([sys.executable, "-m", "testbed", *map(str, arguments), "--json"])


@contextmanager
def monitor(*arguments):
    with command("monitor", "--port", 0, *arguments) as process:
        process.ready = json.loads(process.stdout.readline())
        yield process


def show(page, process):
    page.goto(process.ready["url"])
    page.wait_for_selector("body.fresh")


def rate(folder):
    (folder / "long.toml").write_text(SWEEP % 10**9)
    with open_page() as page:
        for name, arguments in {
            "aiming, simulated": ["--rig", "sim"],
            "aiming, emulated": ["--rig", "emulated"],
            "following a simulated run": [folder / "long"],
        }.items():
            with ExitStack() as stack:
                process = stack.enter_context(monitor(*arguments))
                if name.startswith("following"):
                    stack.enter_context(command("run", folder / "long.toml", "--out", folder / "long", "--workers", 1))
                show(page, process)
                server = psutil.Process(process.pid)
                browser = [child for child in psutil.Process().children(True) if "chrom" in child.name()]
                for one in (server, *browser):
                    one.cpu_percent()
                per_second = page.evaluate(COUNT_NEW_SPECTRA_DRAWN, 8)
                browser_ms = 10 * sum(one.cpu_percent() for one in browser if one.is_running()) / per_second
                print(
                    f"{name}: {per_second:.1f} new readings drawn a second, at {browser_ms:.0f} ms of Chromium's CPU "
                    f"each; monitor at {server.cpu_percent():.0f}% of a core"
                )


def memory(folder, minutes=6):
    """Without Playwright, which has the page keep every response for inspection."""
    with monitor("--rig", "sim") as process:
        flags = [
            *FLAGS,
            "--headless",
            "--remote-debugging-port=0",
            "--window-size=1360,900",
            f"--user-data-dir={folder}",
        ]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        with running([CHROMIUM, *flags, process.ready["url"]]) as browser:
            for minute in range(1, minutes + 1):
                time.sleep(60)  # the history is full after the first
                renderers = [
                    one for one in psutil.Process(browser.pid).children(True) if "=renderer" in str(one.cmdline())
                ]
                page = max(renderers, key=lambda renderer: renderer.cpu_times().user)
                page_mb, monitor_mb = (one.memory_info().rss / 1e6 for one in (page, psutil.Process(process.pid)))
                busy_s = page.cpu_times().user
                print(
                    f"minute {minute}: page {page_mb:.0f} MB after {busy_s:.0f} s of CPU, monitor {monitor_mb:.1f} MB"
                )


def cost(folder, rounds=5):
    """The viewers take turns, so that a change in the machine's load meets them all."""
    (folder / "sweep.toml").write_text(SWEEP % 1_000_000)
    first = testbed.run_experiment(folder / "sweep.toml", folder / "first", workers=1, report=False)
    times = {"no viewer": [], "stalled monitor": [], "monitor and Chromium": []}
    with open_page() as page, monitor(folder / "watched") as process:
        for number, viewer in enumerate([*times] * rounds):
            page.goto(process.ready["url"] if viewer == "monitor and Chromium" else "about:blank")
            page.wait_for_timeout(2000)

            def progress(task, done, total, viewer=viewer):
                if viewer == "stalled monitor" and done == 2:  # it has subscribed by then
                    process.send_signal(signal.SIGSTOP)

            out = folder / ("alone" if viewer == "no viewer" else "watched")
            started = np.array([time.perf_counter(), time.process_time()])
            run = testbed.run_experiment(folder / "sweep.toml", out, workers=1, report=False, progress=progress)
            times[viewer].append([time.perf_counter(), time.process_time()] - started)
            process.send_signal(signal.SIGCONT)
            assert run.results.drop(columns="finished_at").equals(first.results.drop(columns="finished_at"))
            out.rename(folder / str(number))
    for viewer, runs in times.items():
        wall_s, cpu_s = map(statistics.median, zip(*runs, strict=True))
        print(f"{viewer}: {wall_s:.2f} s, {cpu_s:.2f} s of CPU, identical results")


def tap(folder, captures=20):
    path, samples = folder / "tap.c64", 8192 * captures
    with monitor("--rig", "sim", "--iq-tap", 0) as process, dropping_socket(zmq.SUB, 0) as witness:
        witness.subscribe(b"")
        witness.connect(process.ready["iq_tap"])
        sent = witness.recv()
        script = Path(__file__).parent / "peers" / "gnuradio_tap.py"
        subprocess.run([GNURADIO_PYTHON, script, process.ready["iq_tap"], str(samples), path], check=True, timeout=60)
        while witness.poll(0):
            sent += witness.recv()
    iq = np.fromfile(path, np.complex64)
    good = sum(frame.crc_ok for frame in testbed.Modem("qpsk").demodulate(iq))
    print(f"GNU Radio took {len(iq)} samples; equal to those sent: {iq.tobytes() in sent}; good frames in them: {good}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rate, memory, cost, tap)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            parts[name](Path(scratch))
    print(f"load average: {psutil.getloadavg()[0]:.1f}")
