"""The manual's examples run, and its links and commands exist."""

import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import typer
from jupyter_client.manager import run_kernel

import testbed
from docs.generate.keys import key_list, meaning
from docs.generate.names import returned_classes
from firmware_interface.layout import PanelLayout
from firmware_interface.tiles import Tile
from sim.settings import SimReceiver
from testbed.apps.cli.app import app
from testbed.experiments.settings import Experiment
from testbed.rig import load_rig
from testbed.rig.choices import NoDevice, OwnDevice, SimulatedInstrument
from testbed.rig.settings import RigSettings
from testbed.store.settings_files import read_toml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(ROOT.glob("docs/examples/*.toml"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)


def test_the_notebook_runs_in_a_kernel_and_draws_its_figures(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    cells = json.loads((ROOT / "docs/examples/tour.ipynb").read_text("utf-8"))["cells"]
    assert not any(cell.get("outputs") for cell in cells), "store the notebook without outputs"
    shown = []
    with run_kernel(cwd=tmp_path) as kernel:
        for source in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
            reply = kernel.execute_interactive(source, output_hook=shown.append)["content"]
            assert reply["status"] == "ok", reply.get("evalue")
    assert sum("image/png" in message["content"].get("data", {}) for message in shown) == 3


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_example_files_work(path, tmp_path):
    if "grid" not in (table := read_toml(path)):
        assert load_rig(path).is_simulated
        return
    run = testbed.run_experiment(table | {"stop": {"symbols": 20_000}}, tmp_path, workers=1, report=False)
    assert run.missing_points == 0 and len(run.results) >= 12
    assert "level" in run.figures()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_commands_and_options_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), (target, anchor)
    for line in re.findall(
        r"^(?:\.venv/bin/)?ris-testbed (.*)", "\n".join(blocks(page, "(?:sh|bash|console)")), re.MULTILINE
    ):
        command, words = typer.main.get_command(app), line.partition("#")[0].split()
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options | {"--help"}, line


def structs_within(kind):
    """Every struct that a type of msgspec's is or holds, at any depth."""
    if isinstance(kind, msgspec.inspect.StructType):
        yield kind.cls
    for part in kind if isinstance(kind, tuple) else msgspec.structs.astuple(kind):
        if isinstance(part, tuple | msgspec.inspect.Type | msgspec.inspect.Field):
            yield from structs_within(part)


def test_the_reference_gives_the_meaning_of_every_key():
    reference = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = {pkgutil.resolve_name(name) for name in re.findall(r"<!-- keys: (\S+) -->", reference)}
    described_in_prose = {NoDevice, OwnDevice, SimulatedInstrument, PanelLayout, Tile}
    structs = set(structs_within(msgspec.inspect.multi_type_info([RigSettings, Experiment]))) - described_in_prose
    assert [struct for struct in structs if not listed & set(struct.__mro__)] == []
    assert [(struct, key) for struct in structs for key in struct.__struct_fields__ if not meaning(struct, key)] == []


def test_a_key_is_listed_by_its_toml_name_with_its_type_and_default():
    rig_keys, receiver_keys = key_list(RigSettings), key_list(SimReceiver)
    assert re.search(r"`frequency_hz`\S* = `5.53e9`\n: +The carrier.*Type: number from 1e7 to 1e12", rig_keys)
    assert "**`tx_gain_db`**" in rig_keys and "stated_tx_gain_db" not in rig_keys
    assert "**`clock_ppm`** = `-9`\n:   The crystal" in receiver_keys


def test_the_reference_describes_what_functions_and_methods_return():
    described = {path.rpartition(".")[2] for path in re.findall(r"::: (\S+)", returned_classes())}
    assert {"SearchResult", "Tally", "Frame"} <= described and not described & {"Rig", "Capture"}


def test_every_public_name_has_a_docstring():
    assert [name for name in testbed.__all__ if not getattr(testbed, name).__doc__] == []


def test_the_indexes_by_task_name_only_what_exists():
    def names_in_index(page):
        rows = re.findall(r"^\| \[.*", (ROOT / "docs" / page).read_text("utf-8"), re.MULTILINE)
        return set(re.findall(r"`([\w-]+)`", "".join(rows)))

    assert set() < names_in_index("python.md") <= set(testbed.__all__)
    assert set() < names_in_index("commands.md") <= set(typer.main.get_command(app).commands)


def test_help_loads_no_heavy_library():
    script = (
        "import sys, testbed.apps.cli.app; print({'numpy', 'torch', 'zmq', 'matplotlib', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
