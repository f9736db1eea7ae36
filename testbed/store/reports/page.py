"""Writes `report.html`, and each of its figures as PNG and PDF."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, Literal

import jinja2
from matplotlib.figure import Figure

from testbed.store.folders import write_atomically
from testbed.store.reports.saving import save_figure
from testbed.store.reports.style import paper_style

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("testbed.store.reports", "."), autoescape=True)
_OPTION = r"--[a-z][a-z0-9-]{0,24}"
_CODE = re.compile(rf"`([^`]+)`|(?<![\w-])({_OPTION})(?![\w-])")
"""Text between backticks, or an option that stands outside them."""
_WORD_WITH_HYPHENS = re.compile(rf"(?<![\w-])({_OPTION}|[\d.]{{1,12}}e-\d{{1,3}})(?![\w-])")
"""An option such as --out, or a number such as 3.3e-04. A browser would break either at a hyphen."""

MOST_LINKED_FILES = 40
Grade = Literal["good", "doubtful", "bad"]
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Like `map`, perhaps in other processes."""


@dataclass(frozen=True)
class Mark:
    """A table's cell that passes a judgement. The text must say it too, since not everyone sees the colour."""

    grade: Grade
    text: str


@dataclass(frozen=True)
class Table:
    """A table on the page. Its cells are shown as given, so format numbers first."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""


@dataclass(frozen=True)
class Plot:
    """A figure on the page, which is also saved in `figures/`."""

    name: str
    """File name, without a suffix."""
    figure: Figure | Callable[[], Figure]
    """The figure, or a function that makes it. Only a function can be drawn in another process."""
    caption: str


@dataclass(frozen=True)
class Source:
    """A program's text, shown as it is written."""

    code: str
    caption: str


@dataclass(frozen=True)
class Section:
    """A heading of the page, and what stands under it."""

    title: str
    blocks: Sequence[str | Table | Plot | Source]
    """In order. A string is a paragraph of plain text, in which backticks mark code."""


@dataclass(frozen=True)
class _Image:
    """A drawn `Plot`, as the page embeds it."""

    name: str
    png_base64: str
    width_in: float


def write_report(
    folder: Path,
    title: str,
    summary: str,
    sections: Sequence[Section],
    spread: Spread = map,
    next_steps: Sequence[str] = (),
) -> Path:
    """Write the page and `figures/`, and return the page's path. The page shows whole without the folder.

    It leads with `summary`, which is the finding, and with `next_steps`. It links the files that the folder holds now.
    `spread` is a `map` that may draw the figures in parallel.
    """
    plots = [block for section in sections for block in section.blocks if isinstance(block, Plot)]
    plots.reverse()  # the slowest figures tend to close a page, and no core should be left alone with one at the end
    template = _TEMPLATES.get_template("page.html")
    images = {image.name: image for image in spread(partial(_draw, folder=folder / "figures"), plots)}
    html = template.render(
        title=title, summary=summary, next_steps=next_steps, sections=sections, images=images, files=_data_files(folder)
    )
    write_atomically(folder / "report.html", html.encode())
    return folder / "report.html"


def _prose(text: str) -> str:
    """HTML from a sentence that was written for the terminal too."""
    with_code = _CODE.sub(r"<code>\1\2</code>", escape(text, quote=False))
    return _WORD_WITH_HYPHENS.sub(r'<span class="whole">\1</span>', with_code)


_TEMPLATES.filters["prose"] = _prose


def _data_files(folder: Path) -> list[str]:
    """The names of the folder's files that the page links, with tables first and folders last."""
    paths = [path for path in folder.iterdir() if path.name not in ("report.html", "figures")]
    paths = [path for path in paths if not path.name.startswith((".", "__"))]
    paths.sort(key=lambda path: (path.is_dir(), path.suffix != ".csv", path.name))
    return [f"{path.name}/" if path.is_dir() else path.name for path in paths[:MOST_LINKED_FILES]]


@paper_style()
def _draw(plot: Plot, folder: Path) -> _Image:
    figure = plot.figure if isinstance(plot.figure, Figure) else plot.figure()
    folder.mkdir(exist_ok=True)
    png = folder / f"{plot.name}.png"
    save_figure(figure, png, folder / f"{plot.name}.pdf")
    return _Image(plot.name, base64.b64encode(png.read_bytes()).decode(), figure.get_figwidth())
