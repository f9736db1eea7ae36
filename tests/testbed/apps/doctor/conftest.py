import pytest
import tomli_w

from sim.emulators.bench import EmulatedBench
from testbed.rig import load_rig
from testbed.rig.emulated import bench_spec, with_drivers


@pytest.fixture
def bench(libiio):
    with EmulatedBench(bench_spec(load_rig("sim"))) as bench:
        yield bench


@pytest.fixture
def settings(bench):
    return with_drivers(load_rig("sim"), bench.addresses)


@pytest.fixture
def rig_file(settings, tmp_path):
    (tmp_path / "bench.toml").write_text(tomli_w.dumps(settings.to_table()))
    return tmp_path / "bench.toml"
