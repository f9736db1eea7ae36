"""One look for every figure: journal column widths, embedded fonts, colours that survive colour blindness."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

COLUMN_IN = 3.5
PAGE_IN = 7.16
"""The widths of one column and of both, in an IEEE journal."""
DOTS_PER_IN = 300
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#000000")
MARKERS = "osD^vP<>"
MOST_VECTOR_MARKERS = 2000
"""More are drawn as an image in the PDF, which is then the smaller and the quicker."""

_MATPLOTLIB_FONTS = ("STIXGeneral", "DejaVu Sans")
_EAST_ASIAN_FONTS = ("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")
"""Where Linux, Windows and macOS keep Chinese, Japanese and Korean, which matplotlib's own fonts lack."""
_STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.titlesize": 9.5,
    "font.size": 9,
    "grid.alpha": 0.3,
    "legend.fontsize": 8,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "mathtext.fontset": "stix",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "ps.fonttype": 42,  # matplotlib 3.11 reads this for a PDF too, and otherwise embeds a font twice for a minus sign
    "savefig.dpi": DOTS_PER_IN,
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Draw inside this, or decorate a plotting function with `@paper_style()`."""
    installed = set(fontManager.get_font_names())
    fonts = [name for name in _MATPLOTLIB_FONTS + _EAST_ASIAN_FONTS if name in installed]
    with matplotlib.rc_context(_STYLE | {"font.family": fonts}):
        yield


class _PaperFigure(Figure):
    """Saves itself in the paper style, since matplotlib chooses the fonts and the resolution only when it saves."""

    @paper_style()
    def savefig(self, *arguments: Any, **options: Any) -> None:
        super().savefig(*arguments, **options)


def new_figure(width_in: float = COLUMN_IN, height_in: float = 2.7) -> Figure:
    """A figure that needs no display and is freed with its last reference."""
    return _PaperFigure(figsize=(width_in, height_in), layout="constrained")


def literal(text: object) -> str:
    """A user's text as a label that matplotlib neither reads as mathematics nor leaves out of a legend."""
    label = str(text).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label
