"""Finds the fenced code blocks in a reply, with a Markdown parser."""

import re
import textwrap
from collections.abc import Collection
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, fence

_OPENING = re.compile(r"^~~~.*|^`{3,}[^`]*$|(?<!`)`{3,}[\w+#-]*\s*$")
# Markdown allows a closing fence this much more indentation than the text around it.
FENCE_INDENT = 3


class CodeBlock(NamedTuple):
    """`lead_in` is the text that introduces the block: the line before its fence, or the start of the fence's line."""

    code: str
    language: str
    lead_in: str


def code_blocks(reply: str, languages: Collection[str]) -> list[CodeBlock]:
    """Return the blocks that are marked with one of `languages`, or with no language."""
    blocks, text = [], ""
    for token in _PARSER.parse(reply):
        if token.type == "inline":
            text = token.content
            # A whole block on one line is a code span to Markdown.
            for span in token.children or ():
                if span.type == "code_inline" and len(span.markup) >= len("```"):
                    first, _, rest = span.content.partition(" ")
                    is_marked = first.lower() in languages
                    blocks.append(CodeBlock(rest if is_marked else span.content, first.lower() * is_marked, text))
        elif token.type == "fence":
            code, (start, end) = token.content, token.map or (0, 0)
            if end - start <= len(code.splitlines()) + 1:  # No line closed it, but a fence beside code or text may.
                code = re.split(rf"{token.markup}[ \t]*$|^{token.markup} ", code, maxsplit=1, flags=re.M)[0]
            language = re.split(r"\W", token.info.strip(" {."))[0].lower()
            # Words after the language are the first line of code, unless they are attributes such as title="a.py".
            if first_line := re.match(r" *\w+ +(\w+ .+)", token.info):
                code = f"{first_line[1]}\n{code}"
            blocks.append(CodeBlock(textwrap.dedent(code), language, token.meta["before"] or text))
            text = ""
    return [block for block in blocks if block.language in ("", *languages)]


def _fence_or_text(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """A parser rule that opens a fence wherever models do: after text on its line, and at any indentation.

    Any other line is text by itself, so that no paragraph or indented block can swallow a fence.
    """
    text = state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]
    if text.startswith(">"):
        return False
    opening = _OPENING.search(text)
    if opening and "```" not in text[: opening.start()]:
        outer, state.blkIndent = state.blkIndent, max(0, state.sCount[line] - FENCE_INDENT)
        state.tShift[line] += opening.start()
        state.sCount[line] = state.blkIndent
        fence(state, line, end, silent)
        state.blkIndent = outer
        state.tokens[-1].meta["before"] = text[: opening.start()].strip()
    else:
        state.push("inline", "", 0).content = text
        state.line = line + 1
    return True


_PARSER = MarkdownIt("zero").enable(["blockquote", "code", "backticks"])
_PARSER.block.ruler.at("code", _fence_or_text)
