import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from support.files import write_rows, write_task
from support.writer import sentence, step_of

from redraft.core.viewable import word_changes
from redraft.page import charts

HOSTILE = '<img src=x onerror="document.title=1"></p><script>document.title=1</script>\u202e'


@given(st.text("ab .\n"), st.text("ab .\n"))
def test_word_changes_hold_both_texts_whole(before, after):
    pieces = word_changes(before, after)
    assert "".join(text for tag, text in pieces if tag != "ins") == before
    assert "".join(text for tag, text in pieces if tag != "del") == after


@given(st.floats(0, 1e6), st.floats(0, 1e6))
def test_ticks_enclose_their_range(low, span):
    ticks = charts.ticks(low, low + span)
    assert ticks[0] <= low <= low + span <= ticks[-1] + 1e-9
    assert 2 <= len(ticks) <= 7


@pytest.fixture
def page(cli, serve):
    """Refining fixes the moon row, breaks the fern row, and leaves the third."""

    def script(messages):
        last, step = messages[-1]["content"], step_of(messages)
        if step == "critique":
            return HOSTILE
        texts = {"moon": [["moon"], ["moon", "tide"]], "fern": [["fern", "moss"], ["fern"]], "kite": [["kite"]] * 2}
        return sentence(next(pair for word, pair in texts.items() if word in last)[step == "refine"])

    data = [{"concepts": words} for words in (["moon", "tide"], ["fern", "moss"], ["kite", HOSTILE])]
    for rounds in (0, 1):
        cli("eval", write_task(), "--data", write_rows("three.jsonl", data), "--rounds", rounds, *serve(script).flags)
    assert cli("compare", "--html", "page.html").status == 0
    return Path("page.html").resolve()


def test_the_page_holds_no_markup_of_a_user_or_a_model(page, cli):
    text = page.read_text()
    assert "&lt;script&gt;" in text
    assert not any(mark in text for mark in ("<script", "<img", "\u202e", "http:", "https:"))
    assert cli("compare", "--html", "task/task.toml").status == 2


@pytest.mark.services
def test_the_page_in_a_browser(page):
    with sync_playwright() as playwright:
        flags = [
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        requests = []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(page.as_uri())
        assert tab.inner_text("body").startswith("No clear difference")
        assert tab.locator("svg").count() == 2
        tab.get_by_label("rounds=1").check()
        rows = tab.locator(".row:visible")
        assert rows.count() == 3
        for kind, changed, words in (("Fixed", "ins", " beside one tide"), ("Broken", "del", " beside one moss")):
            tab.get_by_label(kind).check()
            rows.locator("summary").click()
            assert rows.locator(changed).text_content() == words
        assert HOSTILE[:-1] in rows.inner_text()
        tab.locator(".prompts summary").click()
        assert "rounds=" in tab.locator(".prompts ins").first.inner_text()
        assert (requests, tab.title()) == ([page.as_uri()], "concepts: variants compared")
