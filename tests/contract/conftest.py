from contextlib import ExitStack

import pytest

from testbed.rig import load_rig, open_rig
from testbed.rig.hosting import host_roles


def pytest_generate_tests(metafunc):
    own_rig = metafunc.config.getoption("--rig")
    names = [own_rig] if own_rig else ["sim", "emulated", "behind-a-node"]
    metafunc.parametrize(
        "settings", [pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in names], indirect=True, scope="session"
    )


@pytest.fixture(scope="session")
def settings(request):
    with ExitStack() as stack:
        if request.param == "behind-a-node":
            node = stack.enter_context(host_roles("sim", ["tx", "rx", "ris"], "tcp://127.0.0.1:0"))
            yield load_rig("sim").with_keys({key: {"node": node.address} for key in ("tx", "rx", "panel")})
        elif load_rig(request.param).is_emulated:
            from testbed.rig.emulated import start_emulators

            request.getfixturevalue("libiio")
            yield stack.enter_context(start_emulators(load_rig(request.param)))[0]
        else:
            yield load_rig(request.param)


@pytest.fixture
def rig(settings):
    with open_rig(settings) as rig:
        rig.panel.set_pattern(rig.panel.layout.plain_reflector())
        yield rig
