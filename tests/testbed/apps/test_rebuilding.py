from pkgutil import resolve_name

import pytest

from firmware_interface.errors import InputError
from testbed.apps.rebuilding import REPORT_WRITERS, rebuild_report


@pytest.mark.parametrize("command", REPORT_WRITERS)
def test_each_writer_reads_the_record_it_is_listed_under(command, tmp_path):
    assert callable(resolve_name(REPORT_WRITERS[command]))
    (tmp_path / command).write_text("{")
    with pytest.raises(InputError, match=f"{command} is damaged"):
        rebuild_report(tmp_path)


def test_a_folder_with_no_record_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        rebuild_report(tmp_path)
