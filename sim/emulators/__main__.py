"""The child of `bench_process`: reads a `BenchSpec`, answers with `Addresses` or a refusal, and serves."""

import sys

import msgspec

from firmware_interface.errors import RisTestbedError
from sim.emulators.bench import EmulatedBench
from sim.emulators.process import BenchSpec


def main() -> None:
    try:
        bench = EmulatedBench(msgspec.json.decode(sys.stdin.buffer.readline(), type=BenchSpec))
    except RisTestbedError as error:
        print(msgspec.json.encode(str(error)).decode(), flush=True)
        return
    with bench:
        print(msgspec.json.encode(bench.addresses).decode(), flush=True)
        sys.stdin.buffer.read()


if __name__ == "__main__":
    main()
