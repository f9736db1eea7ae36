"""The manual's examples run, and its links and commands exist."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import testbed
from testbed.apps.cli.app import app
from testbed.rig import load_rig
from testbed.store.settings_files import read_toml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_example_files_work(path, tmp_path):
    if "grid" not in (table := read_toml(path)):
        assert load_rig(path).is_simulated
        return
    run = testbed.run_experiment(table | {"stop": {"symbols": 20_000}}, tmp_path, workers=1, report=False)
    assert run.missing_points == 0 and len(run.results) >= 12
    assert "level" in run.figures()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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


def test_the_manual_lists_the_commands_that_help_does(cli):
    page = (ROOT / "docs" / "commands.md").read_text("utf-8").partition("##")[0]
    listed = " ".join(cli("--help").stdout.partition("Commands:")[2].split())
    assert " ".join(f"{name} {does}." for name, does in re.findall(r"\| `(.+?)` \| (.+?) \|", page)) == listed


def test_every_public_name_is_listed_and_has_a_docstring():
    table = (ROOT / "docs" / "python.md").read_text("utf-8").partition("| For |")[2].partition("##")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(testbed.__all__)
    assert [name for name in testbed.__all__ if not getattr(testbed, name).__doc__] == []


def test_help_loads_no_heavy_library():
    script = (
        "import sys, testbed.apps.cli.app; print({'numpy', 'torch', 'zmq', 'matplotlib', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
