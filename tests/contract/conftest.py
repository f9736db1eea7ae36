from contextlib import ExitStack

import pytest

from testbed.apps.contract.suite import lasting_bench, plan_checks
from testbed.rig import load_rig
from testbed.rig.hosting import host_roles
from tests import shapes

ONE_PAIR = ["sim", "emulated", "behind-a-node"]
AS_EMULATED = {f"{name}.device": "emulated" for name in ("tx", "rx", "panel", "transmitters.jam", "receivers.eve")}
SHAPES = {
    "crowded": shapes.CROWDED,
    "crowded-emulated": shapes.CROWDED | AS_EMULATED,
    "converters": shapes.CONVERTERS,
    "radios-alone": shapes.RADIOS_ALONE,
    "panel-and-analyser": shapes.PANEL_AND_ANALYSER,
}
NOT_CHECKED_ELSEWHERE = {"crowded-emulated": ["eve", "panel", "turntable"]}


def stated(name):
    return shapes.shaped(SHAPES[name]) if name in SHAPES else load_rig("sim" if name == "behind-a-node" else name)


def pytest_generate_tests(metafunc):
    own_rig = metafunc.config.getoption("--rig")
    if "check" in metafunc.fixturenames:
        cases = [
            pytest.param(name, check, id=f"{name}: {check.subject} {check.title}")
            for name in ([own_rig] if own_rig else [*ONE_PAIR, *SHAPES])
            for check in plan_checks(stated(name), NOT_CHECKED_ELSEWHERE.get(name, ()))
        ]
        metafunc.parametrize("rig_name, check", cases)
    elif "rig_name" in metafunc.fixturenames:
        metafunc.parametrize("rig_name", ONE_PAIR)


@pytest.fixture(scope="session")
def benches():
    """The nodes and emulators that have been started, which are kept for their rig's other checks."""
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def settings(rig_name, benches, request):
    stack, started = benches
    if rig_name not in started:
        settings = stated(rig_name)
        if settings.is_emulated:
            request.getfixturevalue("libiio")
        if rig_name == "behind-a-node":
            node = stack.enter_context(host_roles("sim", ["tx", "rx", "ris"], "tcp://127.0.0.1:0"))
            settings = settings.with_keys({key: {"node": node.address} for key in ("tx", "rx", "panel")})
        started[rig_name] = stack.enter_context(lasting_bench(settings))
    return started[rig_name]
