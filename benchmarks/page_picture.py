"""Draws docs/images/compare.png: the page of `compare --html` for three scripted models on the speech task.

The models are regular expressions with made-up prices, so the picture shows the page and measures nothing.
Needs Chromium on the PATH. Usage: page_picture.py [OUT.png [WIDTH]]
"""

import os
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from playwright.sync_api import sync_playwright

import redraft
from redraft.page.page import page
from redraft.variants.state import capture

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from support.engine import Scripted  # noqa: E402

FILLERS, REPEATS = (r"(?i),? \b(um|uh|er)\b,?", ""), (r"(?i)\b(\w+),? \1\b", r"\1")
CORRECTIONS = (r"\w+,? (no|sorry|I mean|wait),? ", "")
# Each model's price, the rules of its draft, and those of its rewrite.
MODELS = {
    "scripted-small": ((0.1, 0.4), [FILLERS], []),
    "scripted-medium": ((0.4, 1.6), [FILLERS], [CORRECTIONS]),
    "scripted-large": ((1, 4), [FILLERS, REPEATS], [CORRECTIONS]),
}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


def scripted(name: str) -> object:
    price, draft, rewrite = MODELS[name]

    def reply(messages: list[dict[str, str]]) -> str:
        asked = messages[-1]["content"]
        text = re.findall("Spoken: (.*)", asked)[0]
        for pattern, replacement in draft + rewrite * ("Draft:" in asked):
            text = re.sub(pattern, replacement, text)
        return text

    return redraft.connect(Scripted(reply, name).lm, price=price)


def main(out: str = str(ROOT / "docs/images/compare.png"), width: str = "1200") -> None:
    with tempfile.TemporaryDirectory() as os.environ["REDRAFT_HOME"], sync_playwright() as playwright:
        task, files = redraft.Task.load("speech"), {name: f"{name.removeprefix('scripted-')}.json" for name in MODELS}
        with chdir(os.environ["REDRAFT_HOME"]):
            for name, file in files.items():
                model = scripted(name)
                capture(task, redraft.load(task, model, rounds=1, ask_critic=False)).save(file)
                redraft.evaluate(file, model, track=False)
            html = page(redraft.compare(*files.values()))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        tab = browser.new_page(viewport={"width": int(width), "height": 1570})
        tab.set_content(html)
        tab.screenshot(path=out)


if __name__ == "__main__":
    main(*sys.argv[1:])
