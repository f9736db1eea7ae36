import warnings

import pytest
from matplotlib.font_manager import fontManager

from testbed.store.reports.page import Mark, Plot, Section, Table, write_report
from testbed.store.reports.style import PAGE_IN, literal, new_figure, paper_style
from tests.testbed.store.reports.layout import check_layout, needs_browser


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


def test_prose_shows_code_as_code_and_keeps_options_and_numbers_whole(tmp_path):
    text = "Run `locate --out <a>` for 3.3e-04, on my--rig, with --rig. One ` stays."
    page = write_report(tmp_path, "Title", text, [Section("Results", [text])], next_steps=[text]).read_text()
    expected = (
        'Run <code>locate <span class="whole">--out</span> &lt;a&gt;</code> for <span class="whole">3.3e-04</span>, '
        'on my--rig, with <code><span class="whole">--rig</span></code>. One ` stays.'
    )
    assert page.startswith("<!doctype html>") and page.count(expected) == 3


@pytest.mark.skipif("WenQuanYi Micro Hei" not in fontManager.get_font_names(), reason="needs fonts-wqy-microhei")
def test_chinese_japanese_and_korean_names_are_drawn(tmp_path):
    assert report_of(tmp_path, "走廊 ろうか 복도").exists()


@needs_browser
def test_long_words_and_many_columns_fit_a_phone_and_paper_and_the_data_is_linked(tmp_path):
    (tmp_path / "a #1?.csv").touch()
    digest, columns = "0123456789abcdef" * 8, [f"a_long_column_{number}" for number in range(16)]
    tables = [Table(columns, [["1.23e-05"] * 16]), Table(["Name", "Digest"], [[Mark("bad", "bad"), digest]], digest)]
    sections = [Section(digest, [digest, *tables, Plot("wide #1", new_figure(PAGE_IN).subplots().figure, digest)])]
    page = write_report(tmp_path, digest, digest, sections, next_steps=["<b>", digest])
    check_layout(page)
    assert all(text in page.read_text() for text in ("a%20%231%3F.csv", "figures/wide%20%231.pdf", "<li>&lt;b&gt;"))
