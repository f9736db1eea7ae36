import subprocess
import sys
from pkgutil import resolve_name

import pytest

from firmware_interface.errors import InputError
from testbed.apps.rebuilding import REPORT_WRITERS, rebuild_report
from testbed.store.marker import RELEASED_MARKERS
from testbed.store.run_folder import RunFolder


@pytest.mark.parametrize("command", REPORT_WRITERS)
def test_each_writer_refuses_a_folder_that_lacks_its_record(command, tmp_path):
    assert callable(resolve_name(REPORT_WRITERS[command]))
    with RunFolder.open(tmp_path, command, {"runs": ["gone"]}) as folder:
        folder.begin()
    with pytest.raises(InputError, match=str(tmp_path)):
        rebuild_report(tmp_path)


def test_every_released_kind_of_folder_has_a_writer():
    assert {marker.command for marker in RELEASED_MARKERS.values()} <= REPORT_WRITERS.keys()


def test_a_folder_without_a_report_is_refused_with_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"not a run folder: it has no run\.json"):
        rebuild_report(tmp_path)
    with RunFolder.open(tmp_path, "selector", {}) as folder:
        folder.finish()
    with pytest.raises(InputError, match="no report to rebuild: `selector`"):
        rebuild_report(tmp_path)


@pytest.mark.parametrize("marker", ["run.json", *RELEASED_MARKERS])
def test_a_damaged_marker_is_named(marker, tmp_path):
    (tmp_path / marker).write_text("{")
    with pytest.raises(InputError, match=f"{marker} is damaged"):
        rebuild_report(tmp_path)


def test_qam_is_drawn_without_the_libraries_that_are_slowest_to_load():
    program = """
import sys
import testbed.experiments.report
from testbed.learn.links.plots import draw_constellation
from testbed.phy.models import load_model
from testbed.phy.statistics import qam_symbol_error_rate
from testbed.store.reports.style import new_figure

draw_constellation(new_figure().subplots(), load_model("64qam"))
qam_symbol_error_rate([10, 20], 6)
print(*{"numba", "scipy.special", "xarray", "matplotlib.pyplot"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split() == []
