from pkgutil import resolve_name

import pytest

from firmware_interface.errors import InputError
from testbed.apps.rebuilding import REPORT_WRITERS, rebuild_report


@pytest.mark.parametrize("record_file", REPORT_WRITERS)
def test_each_writer_reads_the_record_it_is_listed_under(record_file, tmp_path):
    assert callable(resolve_name(REPORT_WRITERS[record_file]))
    (tmp_path / record_file).write_text("{")
    with pytest.raises(InputError, match=f"{record_file} is damaged"):
        rebuild_report(tmp_path)


def test_a_folder_with_no_record_is_refused(tmp_path):
    with pytest.raises(InputError, match="no report to rebuild"):
        rebuild_report(tmp_path)
