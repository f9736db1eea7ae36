import json
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from firmware_interface.errors import InputError
from testbed.apps.cli.app import app
from testbed.store.settings_files import read_toml


def test_output_is_utf8_whatever_the_code_page(cli, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert json.loads(cli("keys", "走廊-é", "--json").stdout)["node_keys"].startswith("走廊-é")


def test_settings_pasted_from_a_page_read_the_same(tmp_path):
    (path := tmp_path / "rig.toml").write_text("rx_gain_db\u00a0=\u00a030\n", encoding="utf-8")
    assert read_toml(path) == {"rx_gain_db": 30}


def test_a_syntax_error_quotes_its_line(tmp_path):
    (path := tmp_path / "rig.toml").write_text("seed = 1\nfrequency_hz = 5.5 GHz\n")
    with pytest.raises(InputError, match=r"line 2.* in `frequency_hz = 5.5 GHz`"):
        read_toml(path)


@pytest.mark.parametrize("group", [[], ["scenario"], ["reproduce"]])
def test_a_list_of_commands_has_whole_sentences(group):
    listed = CliRunner().invoke(app, [*group, "--help"]).stdout.partition("Commands:")[2]
    assert listed and "..." not in listed


def test_the_version_is_printed(cli):
    assert cli("--version").stdout == f"ris-testbed {version('ris-testbed')}\n"
