import pytest

from firmware_interface.errors import InputError
from testbed.rig import RigSettings, load_rig, open_rig
from testbed.rig.same_rig import check_same_rig
from testbed.store.run_folder import RunFolder


def check(path, earlier, now):
    with RunFolder.open(path, "run", {}) as folder:
        folder.save({"rig": earlier})
        check_same_rig(folder, now)


def tiled(port, right_m=0.4):
    tiles = [{"port": "/dev/left", "position_m": [0, 0, 0]}, {"port": port, "position_m": [right_m, 0, 0]}]
    table = {"tx": {"device": "none"}, "rx": {"device": "none"}, "panel": {"device": "serial", "tiles": tiles}}
    return {"settings": RigSettings.from_table(table, "tiles").to_table()}


def test_a_tile_may_move_to_another_port_but_not_to_another_place(tmp_path):
    check(tmp_path, tiled("/dev/right"), tiled("/dev/other"))
    with pytest.raises(InputError, match=r"settings\.panel\.tiles\.2\.position_m was \[0\.4"):
        check(tmp_path, tiled("/dev/right"), tiled("/dev/right", right_m=0.5))


def test_another_pair_of_radios_or_another_serial_number_is_another_rig(tmp_path):
    table = load_rig("sim").to_table() | {"receivers": {"eve": {"position_m": [-0.6, 0, 2.5]}}}
    with open_rig(RigSettings.from_table(table, "eve")) as rig:
        described, swapped = rig.describe(), rig.describe()
        check(tmp_path, described, {"settings": table})
        with pytest.raises(InputError, match=r"using\.rx was not set and is now eve"):
            check(tmp_path, described, rig.using(rx="eve").describe())
    swapped["devices"]["eve"]["serial"] = "other"
    with pytest.raises(InputError, match=r"devices\.eve\.serial was"):
        check(tmp_path, described, swapped)
