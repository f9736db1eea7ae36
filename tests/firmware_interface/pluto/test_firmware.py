import pytest

from firmware_interface.pluto.firmware import parse_version


@pytest.mark.parametrize(
    ("text", "version"),
    [("v0.29", (0, 29)), ("v0.32-dirty", (0, 32)), ("v0.37+", (0, 37)), ("v0.5.16.7", None), ("unknown", None)],
)
def test_only_versions_in_analog_devices_numbering_are_compared(text, version):
    assert parse_version(text) == version
