"""The checks of `ris-testbed check-devices`, on every backend and shape. `pytest --rig FILE` runs them on a bench."""

import pytest

from testbed.apps.contract.trial import CannotCheckError


def test_the_contract_is_kept(settings, check, pytestconfig):
    try:
        check.run(settings)
    except CannotCheckError as reason:
        (pytest.skip if pytestconfig.getoption("--rig") else pytest.fail)(str(reason))
