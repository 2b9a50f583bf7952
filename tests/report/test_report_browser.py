"""What a reader sees, in a real browser."""

import os
import shutil

import pytest
from report import subjects
from report.browser import chromium
from report.subjects import HOSTILE, KINDS, MARKUP

import llmperf_sdk as lp
from llmperf_sdk.report import figures, write_html

SPELLED_OUT = MARKUP.replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("LLMPERF_REQUIRE_SERVERS") else pytest.skip)("needs chromium on PATH")
    with chromium(program, tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(subject):
        write_html(subject, path := tmp_path / "report.html")
        browser.open(path)
        return path

    yield show
    assert browser.trouble == []
    assert browser.requests == [(tmp_path / "report.html").as_uri()]


def test_the_browser_would_notice_an_error_a_dialog_and_a_request(browser, tmp_path):
    (page := tmp_path / "bad.html").write_text("<img src=gone.png><script>alert(1); missing()</script>")
    browser.open(page)
    assert (tmp_path / "gone.png").as_uri() in browser.requests
    assert "missing is not defined" in str(browser.trouble)
    assert "'type': 'alert'" in str(browser.trouble)


@pytest.mark.parametrize("kind", KINDS)
def test_every_plot_is_drawn_offline(kind, show, browser):
    show(subject := KINDS[kind]())
    expected = figures(subject).values()
    assert [f"<b>{text}</b>" for text in browser.texts(".gtitle")] == [f.layout.title.text for f in expected]
    drawn = (
        "[...document.querySelectorAll('.plot')].map(p => p.querySelectorAll('.scatterlayer .trace').length)"
    )
    assert browser.evaluate(drawn) == [len(figure.data) for figure in expected]
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_labels_models_and_errors_stay_text(show, browser):
    show(subjects.hostile())
    assert {HOSTILE, SPELLED_OUT} <= set(browser.texts("td"))
    assert HOSTILE in browser.texts("header")[0]
    assert HOSTILE in browser.texts("[aria-label=Findings]")[0]
    assert (browser.texts("img"), len(browser.texts("script"))) == ([], 2)


def test_names_stay_text_in_legends_ticks_and_hover_boxes(show, browser):
    show(lp.compare(*[subjects.run()] * 3, names=["old", HOSTILE, MARKUP]))
    assert {HOSTILE, SPELLED_OUT} <= set(browser.texts(".legendtext"))
    assert {HOSTILE, SPELLED_OUT} <= {text.strip() for text in browser.texts(".ytick")}
    browser.evaluate(
        "Plotly.Fx.hover(document.querySelectorAll('.plot')[1], [{curveNumber: 2, pointNumber: 1}])"
    )
    assert browser.texts(".hovertext")[0].startswith(SPELLED_OUT)
    assert browser.texts("img") == []


def test_a_targets_name_stays_text_in_titles(show, browser):
    show(subjects.sweep(HOSTILE))
    assert f"Runtime: {HOSTILE}, concurrency 1" in browser.texts(".gtitle")
    assert browser.texts("img") == []
