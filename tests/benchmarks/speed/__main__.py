"""Times every feature, each size in a new process, and prints Markdown tables: python -m tests.benchmarks.speed [WORDS]

Python cases run on one core. Memory is the sum of the peak resident sizes of the processes that do the work.
It reads /proc, so it needs Linux.
"""

import argparse
import contextlib
import importlib
import json
import os
import pkgutil
import re
import select
import statistics
import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path

import psutil

from tests.benchmarks.speed import cases, harness
from tests.benchmarks.speed.harness import seconds_of

REPEAT_FOR_S = 0.5
TIMED_ONCE_S = 1.0
MEMORY_POLL_S = 0.05
PREFIXES = {"M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6}
HEADER = "| Feature | Through | Size | Time | Rate | Peak memory | Against the peer |\n|---|---|---|---|---|---|---|"


def load_cases(area):
    """Refuses a file that imports another, whose libraries would count in its memory."""
    name, earlier = f"{cases.__name__}.{area}", set(harness.CASES)
    importlib.import_module(name)
    if others := harness.CASES.keys() - earlier - {name}:
        sys.exit(f"{name} imports {min(others)}, another file of cases: move what they share to harness.py")
    return harness.CASES.get(name, [])


def measure(case, size):
    """In the case's own process. Prints a line as the work starts, and the result as it ends."""
    report, sys.stdout = sys.stdout, sys.stderr
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), case.prepare(size) as job:
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak that preparing reached
        print(file=report, flush=True)
        seconds = [seconds_of(job.work)]
        if seconds[0] < TIMED_ONCE_S:
            seconds = []
            while sum(seconds) < REPEAT_FOR_S:
                seconds.append(seconds_of(job.work))
        result = {"seconds": statistics.median(seconds), "items": job.items, "own_bytes": peak_bytes(os.getpid())}
        print(json.dumps(result), file=report, flush=True)
        compared = job.against(result["seconds"]) if job.against else job.peer and job.peer()
        print(json.dumps(compared), file=report, flush=True)


def peak_bytes(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, TypeError):  # it has just ended
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    return 0


def row(area, index, case, size):
    words = [sys.executable, "-m", __package__, "--measure", area, str(index), json.dumps(size)]
    if case.interface == "Python":  # from the start, or the libraries' threads would keep the other cores
        words = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), *words]
    with subprocess.Popen(words, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdout.readline()
        children_bytes = 0
        while not select.select([process.stdout], [], [], MEMORY_POLL_S)[0]:
            children = psutil.Process(process.pid).children(recursive=True)
            children_bytes = max(children_bytes, sum(peak_bytes(child.pid) for child in children))
        lines = process.stdout.readlines()
    if process.returncode:
        return None
    result, peer = map(json.loads, lines)
    memory_bytes = children_bytes + (0 if case.interface == "CLI" else result["own_bytes"])
    rate = result["items"] and result["items"] / result["seconds"]
    unit = case.size_unit.removesuffix("s") if size == 1 else case.size_unit
    if isinstance(peer, float):
        peer = f"{rate / peer:.1f}× {prefixed(peer)}{case.rate_unit}/s"
    cells = [
        case.feature,
        case.interface,
        f"{size:,} {unit}" if isinstance(size, int) else f"{size} {unit}".strip(),
        f"{prefixed(result['seconds'])}s",
        f"{prefixed(rate)}{case.rate_unit}/s" if rate else "",
        f"{memory_bytes / 1e6:,.0f} MB" if memory_bytes else "",
        peer or "",
    ]
    return f"| {' | '.join(cells)} |"


def prefixed(value):
    """Three digits and an SI prefix."""
    value = float(f"{value:.3g}")
    prefix = next((prefix for prefix, scale in PREFIXES.items() if value >= scale), "µ")
    return f"{value / PREFIXES[prefix]:g} {prefix}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose area, feature and interface hold all of these")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    if arguments.measure:
        area, index, size = arguments.measure
        measure(load_cases(area)[int(index)], json.loads(size))
        return
    chosen = [
        (module.name, index, case)
        for module in pkgutil.iter_modules(cases.__path__)
        for index, case in enumerate(load_cases(module.name))
        if all(word.lower() in f"{module.name} {case.feature} {case.interface}".lower() for word in arguments.words)
    ]
    failures = 0
    for area, group in groupby(chosen, key=lambda entry: entry[0]):
        print(f"\n### {area.capitalize()}\n\n{HEADER}", flush=True)
        for _, index, case in group:
            for size in case.sizes:
                line = row(area, index, case, size)
                failures += line is None
                print(line or f"| {case.feature} | {case.interface} | {size} | FAILED |", flush=True)
    sys.exit(f"{failures} failed" if failures else 0)


main()
