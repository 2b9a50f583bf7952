"""What a reader sees, in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from made_up import made_up
from report import subjects
from report.browser import chromium
from report.subjects import HOSTILE, KINDS, MARKUP

import llmperf_sdk as lp
from llmperf_sdk.report import figures, write_html

SPELLED_OUT = MARKUP.replace("\x1b", "\\x1b")
CLIPPED = Path(__file__).with_name("clipped.js").read_text(encoding="utf-8")
FIRST = "document.querySelector('.plot')"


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

    browser.emulate()
    yield show
    assert browser.trouble == []
    assert browser.requests == [(tmp_path / "report.html").as_uri()]


def centre_of(node):
    return f"(box => [box.x + box.width / 2, box.y + box.height / 2])({node}.getBoundingClientRect())"


def test_the_browser_would_notice_an_error_a_dialog_and_a_request(browser, tmp_path):
    (page := tmp_path / "bad.html").write_text("<img src=gone.png><script>alert(1); missing()</script>")
    browser.open(page)
    assert (tmp_path / "gone.png").as_uri() in browser.requests
    assert "missing is not defined" in str(browser.trouble)
    assert "'type': 'alert'" in str(browser.trouble)


@pytest.mark.parametrize("kind", KINDS)
def test_every_plot_is_drawn_offline_and_nothing_is_clipped(kind, show, browser):
    show(subject := KINDS[kind]())
    expected = figures(subject).values()
    assert [f"<b>{text}</b>" for text in browser.texts("h3")] == [f.layout.title.text for f in expected]
    drawn = "[...document.querySelectorAll('figure')].map(f => f.querySelectorAll('.plot .trace').length)"
    assert browser.evaluate(drawn) == [len(figure.data) for figure in expected]
    assert browser.evaluate(CLIPPED) == []
    assert browser.while_printing(CLIPPED) == []
    browser.emulate(390, touch=True)
    assert browser.evaluate(CLIPPED) == []


def test_clipping_would_be_noticed(show, browser):
    show(lp.compare(subjects.sweep()[:1], subjects.sweep()[:1]))
    # Without the page's own answer to a change of width, its plots stay as wide as they were.
    browser.evaluate("Plotly.relayout = () => {}; null")
    assert browser.while_printing(CLIPPED)
    browser.emulate(390, touch=True)
    assert browser.evaluate(CLIPPED)


def test_a_swipe_over_a_plot_scrolls_and_does_not_zoom(show, browser):
    browser.emulate(390, touch=True)
    show(subjects.sweep()[:2])
    browser.evaluate(f"{FIRST}.scrollIntoView({{block: 'end'}})")
    state = f"[scrollY, {FIRST}.layout.yaxis.range]"
    scrolled, span = browser.evaluate(state)
    browser.swipe_up(*browser.evaluate(centre_of(f"{FIRST}.querySelector('.nsewdrag')")))
    assert browser.evaluate(state)[0] > scrolled
    assert browser.evaluate(state)[1] == span


def test_a_histogram_names_its_own_bar_and_keeps_its_numbers_when_zoomed(show, browser):
    show(made_up([0.01] * 6 + [0.02] * 3 + [10.24]))  # ten bars, each twice as wide as the last
    browser.evaluate("window.box = document.querySelectorAll('.plot')[3]; box.scrollIntoView()")
    x, y = browser.evaluate(centre_of("box.querySelector('.point')"))
    browser.point_at(x + 12, y)
    assert browser.texts(".hovertext") == ["requests9.99 to 19.982 ms60% of requests"]
    browser.evaluate(
        "Plotly.relayout(box, {'xaxis.range': [Math.log10(210), Math.log10(290)]}).then(() => 0)"
    )
    ticks = browser.evaluate("[...box.querySelectorAll('.xtick')].map(tick => Number(tick.textContent))")
    assert len(ticks) >= 2
    assert all(210 <= tick <= 290 for tick in ticks)


def test_the_dark_theme_prints_light_and_a_legend_hides_its_line(show, browser):
    browser.emulate(theme="dark")
    show(subjects.sweep()[:4])
    brightness = """[[document.querySelector('figure'), 'backgroundColor'],
        [document.querySelector('.xtick text'), 'fill']]
        .map(([node, name]) => getComputedStyle(node)[name].match(/\\d+/)[0] > 128)"""
    assert browser.evaluate(brightness) == [False, True]
    assert browser.while_printing(brightness) == [True, False]
    browser.evaluate("document.querySelector('.legend button').click()")
    assert browser.evaluate(f"{FIRST}.querySelectorAll('.trace').length") == 1


def test_labels_models_and_errors_stay_text(show, browser):
    show(subjects.hostile())
    assert {HOSTILE, SPELLED_OUT} <= set(browser.texts("td"))
    assert HOSTILE in browser.texts("header")[0]
    assert HOSTILE in browser.texts("[aria-label=Findings]")[0]
    assert (browser.texts("img"), len(browser.texts("script"))) == ([], 2)


def test_names_stay_text_in_legends_ticks_and_hover_boxes(show, browser):
    show(lp.compare(*[subjects.run()] * 3, names=["old", HOSTILE, MARKUP]))
    assert {HOSTILE, SPELLED_OUT} <= set(browser.texts(".legend span"))
    assert {HOSTILE, SPELLED_OUT} <= {text.strip() for text in browser.texts(".ytick")}
    browser.evaluate(
        "Plotly.Fx.hover(document.querySelectorAll('figure')[1].querySelector('.plot'), "
        "[{curveNumber: 2, pointNumber: 1}])"
    )
    assert browser.texts(".hovertext")[0].startswith(SPELLED_OUT)
    assert browser.texts("img") == []


def test_a_targets_name_stays_text_in_titles(show, browser):
    show(subjects.sweep(HOSTILE))
    assert f"Runtime: {HOSTILE}, concurrency 1" in browser.texts("h3")
    assert browser.texts("img") == []


@pytest.mark.parametrize(
    "make",
    [lambda: subjects.sizing(12, (HOSTILE, MARKUP, "x" * 90)), lambda: subjects.history(HOSTILE + MARKUP)],
    ids=["sizing", "history"],
)
def test_long_names_with_markup_stay_text_and_fit_a_phone(make, show, browser):
    browser.emulate(390, touch=True)
    show(make())
    assert SPELLED_OUT in browser.texts("h1")[0]
    assert browser.texts("img") == []
    assert browser.evaluate(CLIPPED) == []
