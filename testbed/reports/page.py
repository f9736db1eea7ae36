"""Writes `report.html`, and each of its figures as PNG and PDF."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from testbed.folders import write_atomically
from testbed.reports.style import paper_style

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("testbed.reports", "."), autoescape=True)


@dataclass(frozen=True)
class Table:
    """Cells are shown as given, so format numbers first."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""


@dataclass(frozen=True)
class Plot:
    name: str
    """File name, without a suffix."""
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[str | Table | Plot]
    """In order. A string is a paragraph of plain text."""


def write_report(folder: Path, title: str, summary: str, sections: Sequence[Section]) -> Path:
    """Write the page and `figures/`, and return the page's path. The page needs no other file."""
    plots = [block for section in sections for block in section.blocks if isinstance(block, Plot)]
    images = {plot.name: _save_figure(plot, folder / "figures") for plot in plots}
    html = _TEMPLATES.get_template("page.html").render(title=title, summary=summary, sections=sections, images=images)
    write_atomically(folder / "report.html", html.encode())
    return folder / "report.html"


def _save_figure(plot: Plot, folder: Path) -> str:
    """Save both formats, and return the PNG in base64."""
    folder.mkdir(exist_ok=True)
    png = io.BytesIO()
    with paper_style():
        if engine := plot.figure.get_layout_engine():  # once, where each `savefig` would lay out and draw twice
            engine.execute(plot.figure)
            plot.figure.set_layout_engine(None)
        plot.figure.savefig(png, format="png")
        plot.figure.savefig(folder / f"{plot.name}.pdf")
    (folder / f"{plot.name}.png").write_bytes(png.getvalue())
    return base64.b64encode(png.getvalue()).decode()
