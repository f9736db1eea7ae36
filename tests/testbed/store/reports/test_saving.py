import re

import numpy as np
import pytest
from PIL import Image

from testbed.store.reports.saving import save_figure
from testbed.store.reports.style import DOTS_PER_IN, new_figure, paper_style


@paper_style()
def logarithmic_figure(limits, ticks):
    figure = new_figure(2.5, 2)
    axes = figure.add_subplot(xscale="log", yscale="log", xlim=(3, 700), ylim=limits, xlabel="$E_s/N_0$")
    axes.tick_params(which="minor", **ticks)
    return figure


@pytest.mark.parametrize(
    ("limits", "ticks"),
    [((2e-4, 0.5), {}), ((0.5, 2e-4), {"color": "red"}), ((2, 7), {"top": True}), ((1e-30, 1), {"gridOn": True})],
)
def test_the_png_is_the_one_that_matplotlib_would_save(limits, ticks, tmp_path):
    save_figure(logarithmic_figure(limits, ticks), tmp_path / "ours.png", tmp_path / "ours.pdf")
    expected = logarithmic_figure(limits, ticks)
    expected.savefig(tmp_path / "expected.png")
    with Image.open(tmp_path / "ours.png") as ours, Image.open(tmp_path / "expected.png") as theirs:
        assert ours.info["dpi"] == pytest.approx((DOTS_PER_IN, DOTS_PER_IN), abs=0.01)
        assert np.array_equal(ours, theirs.convert("RGB"))
    assert (tmp_path / "ours.pdf").read_bytes().startswith(b"%PDF")


@paper_style()
def test_an_axis_keeps_its_name_when_the_layout_gives_it_longer_ticks(tmp_path):
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Reading", ylabel="Rate (bit/s/Hz)", ylim=(-3.9, 12))
    axes.plot(np.eye(4), label=["Probe", "Best so far", "Pattern found", "Plain reflector"])
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    save_figure(figure, tmp_path / "ours.png", tmp_path / "ours.pdf")
    with Image.open(tmp_path / "ours.png") as ours:
        assert (np.array(ours)[:, 0] == 255).all()


@paper_style()
def test_a_pdf_embeds_its_font_once_and_as_truetype_even_with_a_minus_sign(tmp_path):
    figure = new_figure()
    figure.add_subplot(xlim=(-3, 3), xlabel="Gain (dB)")
    save_figure(figure, tmp_path / "ours.png", tmp_path / "ours.pdf")
    assert re.findall(rb"/FontFile\d?|/Type3", (tmp_path / "ours.pdf").read_bytes()) == [b"/FontFile2"]
