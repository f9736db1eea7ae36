import warnings

import pytest
from matplotlib.font_manager import fontManager

from testbed.store.reports.page import Plot, Section, Table, write_report
from testbed.store.reports.style import literal, new_figure, paper_style


@paper_style()
def report_of(folder, text):
    figure = new_figure()
    figure.subplots().set_title(literal(text))
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # matplotlib warns of each glyph that it draws as a box
        return write_report(
            folder, text, text, [Section(text, [text, Table([text], [[text]]), Plot("a", figure, text)])]
        )


def test_users_text_stays_text_in_the_page_and_its_figures(tmp_path):
    page = report_of(tmp_path, r"<script>$\bad$ Büro коридор αβ").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert page.count(r"&lt;script&gt;$\bad$ Büro коридор αβ") == 8
    assert b"/Type3" not in (tmp_path / "figures" / "a.pdf").read_bytes()


@pytest.mark.skipif("WenQuanYi Micro Hei" not in fontManager.get_font_names(), reason="needs fonts-wqy-microhei")
def test_chinese_japanese_and_korean_names_are_drawn(tmp_path):
    assert report_of(tmp_path, "走廊 ろうか 복도").exists()
