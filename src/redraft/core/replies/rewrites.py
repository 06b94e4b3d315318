"""The text that a chat model was asked to write, without what it wrote around that: a preamble, a fence, a sign-off.

Words alone never decide a cut. Chatter must also have the place and shape of chatter, and nothing is cut that the
draft, the task or the feedback shows to be wanted.
"""

import re
import textwrap
from collections import Counter
from functools import cached_property
from itertools import islice

from redraft.core.replies import chatter, prose
from redraft.core.replies.json_values import only_object_in
from redraft.core.replies.prose import any_of
from redraft.core.text import straight

# Two texts with this share of their words in common are versions of one text.
ALIKE = 0.5
# How many lines may come before a rewrite, and how many places are tried for the start of a sign-off.
MOST_CHATTER = 12
# A draft of so few words may be replaced by a text that has none of them.
SHORT_DRAFT = 12

_FENCE = re.compile(r"^[ \t]*+(`{3,}+|~{3,}+)([^`\n]*+)$", re.M)
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_LABEL = re.compile(r"^[#* ]{0,6}(?P<name>[^\W\d][\w -]{0,40})\*{0,2}:(?:\*\*)?(?:[ \t]++|\r?$)", re.M)
_PROMPT_LABELS = ("feedback", "its feedback", "draft", "earlier draft")
_RULE = re.compile(r"\A(?:---|\*\*\*)\s*\n|\n(?:---|\*\*\*)\Z")
_WRAPPED = re.compile(
    r'"([^"]+)"|\u201c([^\u201c\u201d]+)\u201d|"""(.+)"""|`([^`]+)`|```([^`\n]+)```|'
    r"<(?:revised\w*|rewrite|draft)>(.+)</(?:revised\w*|rewrite|draft)>",
    re.S,
)
_SALUTATION = any_of(r"dear\b|to whom|hello\b|hi\b|estimad|querid|尊敬|亲爱")
_ASKS_FOR_WORDS = any_of(r"\b(?:expla[in]|justif|(?:after|below|outside) the (?:json|object)|followed by)")
_LIST_ITEM = re.compile(r"[-*•|]|\d+[.)]")

_INSTRUCTION_LEAD_IN = any_of(
    r"^[#* ]{0,6}(?:[a-z]+[ _]){0,2}instructions?(?: for the \w+)?\**(?::\**|$)(?<!these instructions:)",
    r"^[^\n:]{0,200}\b(?:here(?:'s| is| are)|i(?:'d| would)? (?:suggest|propose|recommend))\b[^\n:]{0,200}:\**",
)
_INSTRUCTION_EXPLAINED = any_of(r"\n\n[(*_# ]{0,5}(?:(?:this|the) (?:\w+ )?instruction\b|why (?:this|it) \w+\**:)")


def rewrite_in(reply: str, draft: str, given: str = "", feedback: str = "") -> str | None:
    """The rewritten text in a refiner's reply, or None if the reply only remarks on the draft, which then stands.

    `given` is the task's instructions and inputs, and `feedback` is what the refiner was told to fix.
    """
    request, reply = _Request(draft, given, feedback), reply.strip()
    if reply == request.draft:
        return reply or None
    text = request.without_echo(request.without_echoed_inputs(reply))
    text = request.code_block(text) or request.without_chatter(text)
    if found := request.json_object(text):
        return found
    return None if not text or request.is_remark(text) or request.explains_remark(reply, text) else text


def instruction_in(reply: str) -> str:
    """A proposed instruction, without the preamble, label, fence, quotes and explanation around it. May be empty."""
    text = reply.strip()
    for lead_in in reversed(list(islice(_INSTRUCTION_LEAD_IN.finditer(straight(text)), MOST_CHATTER))):
        if not lead_in.start() or "instruction" in lead_in[0].lower():
            text = text[lead_in.end() :].strip()
            break
    else:
        first, _, rest = text.partition("\n")
        if chatter.is_opener(first) or (chatter.lead_in(first) and chatter.PRESENTS.search(first)):
            text = rest.strip()
    blocks, outside = _code_blocks(text)
    # A fence that opens the reply or holds a whole sentence is the instruction. Others show it a form to fill in.
    if blocks and (_FENCE.match(text) or len(blocks[0].split()) > 5 or len(blocks[0]) > len(outside)):
        text = blocks[0]
    text = _Request("").without_sign_off(_INSTRUCTION_EXPLAINED.split(text, maxsplit=1)[0].strip(), chatty=True)
    return _unwrapped(text.removeprefix("> ") if "\n>" not in text else text)


class _Request:
    """What the refiner was sent, as evidence of which parts of its reply are wanted."""

    def __init__(self, draft: str, given: str = "", feedback: str = "") -> None:
        self.draft, self.given, self.feedback = draft.strip(), given, feedback
        self.asked = straight(f"{given}\n{feedback}").casefold()
        self.draft_words = _words(self.draft)
        self.input_names = {label["name"].lower() for label in _LABEL.finditer(given)}

    def without_echoed_inputs(self, text: str) -> str:
        """A small model may write the whole prompt again, inputs first, with its text in the draft's place."""
        first = _LABEL.match(text)
        if not first or first["name"].lower() not in self.input_names or self._wants_label("draft"):
            return text
        draft = next((label for label in _LABEL.finditer(text) if label["name"].lower() == "draft"), None)
        return text[draft.start() :] if draft else text

    def without_echo(self, text: str) -> str:
        """A small model may carry on the prompt's pattern, and add "Feedback:" and another "Draft:" to its text."""
        labels = [(label["name"].lower(), label) for label in _LABEL.finditer(text)]
        unwanted = [name for name in _PROMPT_LABELS if not self._wants_label(name)]
        echoes = [(name, label) for name, label in labels if name in unwanted and (label.start() or name != "draft")]
        if not echoes:
            return text
        name, echo = echoes[0]
        before, after = text[: echo.start()].strip(), text[echo.end() :]
        if before in ("", f"Draft: {self.draft}") and (revised := chatter.REVISED_LABEL.search(after)):
            return after[revised.start() :].strip()
        if any(_overlap(_words(part), _words(self.feedback)) > ALIKE for part in (after, after.partition("\n")[0])):
            return before
        others = {other for other, _ in labels}
        # A form may have a line named like an input, but not beside the prompt's "Draft:".
        others -= {*_PROMPT_LABELS, *(self.input_names if others & {"draft", "earlier draft"} else ())}
        is_form = not all(map(chatter.NAMES_TEXT.fullmatch, others))
        if is_form or (len(labels) == 1 and re.search(rf"\b{name}\b", self.given, re.I)):
            return text
        in_pattern = len(labels) > 1 or name != "feedback" or not before
        return before if in_pattern or chatter.is_remark(after) else text

    def code_block(self, text: str) -> str | None:
        """The content of the fence that holds the rewrite, unless fences belong in the text."""
        blocks, outside = _code_blocks(text)
        if not blocks or "```" in self.draft + self.given or re.search(r"code block|fence", self.asked):
            return None
        likeness = [self._likeness(block) for block in blocks]
        # Old code comes before the new, and an example of its use is unlike the draft: so the last that is like it.
        enough = 0.7 * max(likeness)
        block, like = [pair for pair in zip(blocks, likeness, strict=True) if pair[1] >= enough][-1]
        around = self._likeness(outside)
        introduced = not outside or chatter.lead_in(outside.partition("\n")[0]) or chatter.is_note(outside)
        return block if like > around or (introduced and around < ALIKE) else None

    def json_object(self, text: str) -> str | None:
        """The rewrite of a bare JSON object is the object that opens the text, unless words are wanted after it."""
        is_bare = only_object_in(self.draft) == self.draft and not _ASKS_FOR_WORDS.search(self.asked)
        found = only_object_in(text) if is_bare else None
        return found if found and text.startswith(found) else None

    def without_chatter(self, text: str) -> str:
        body = self._without_label(self._without_preamble(text))
        body = self.without_sign_off(body, chatty=body != text)
        if body != text and not _RULE.search(self.draft):
            body = _RULE.sub("", body).strip()
        wanted = self.draft[:1] == body[:1] or re.search(r"\bquot|backtick|code block|\btags?\b", self.asked)
        return body if wanted or self.draft.startswith(('"', "\u201c")) else _unwrapped(body)

    def without_sign_off(self, text: str, *, chatty: bool) -> str:
        """`chatty` says that the reply had a preamble, which makes a sign-off likelier."""
        for found in list(chatter.SIGN_OFF.finditer(straight(text)))[-MOST_CHATTER:]:
            before, after = text[: found.start()].strip(), text[found.start() :].strip()
            if not before or self._may_be_own_words(found, chatty) or self._wants_line(after.partition("\n")[0]):
                continue
            # Were it part of the rewrite, the rest would be less like the draft without it.
            whole = self._likeness(f"{before} {prose.QUOTATION.sub('', after)}")
            if whole < ALIKE or self._likeness(before) >= 0.9 * whole:
                return before
        return text

    def is_remark(self, text: str) -> bool:
        """What reads as a remark is still a rewrite if it is like the draft, or the task is to write such texts."""
        repeats_feedback = _overlap(_words(text), _words(self.feedback)) > 0.9 and prose.objects(self.feedback)
        if repeats_feedback and self.draft_words.total() > SHORT_DRAFT:
            return self._likeness(text) < ALIKE / 2
        if not chatter.is_remark(text) or chatter.is_remark(self.draft):
            return False
        own_words = prose.QUOTATION.sub("", text)
        ending = "".join(prose.sentences(own_words)[1:][-1:])
        like_draft = self._likeness(own_words) >= ALIKE or self._has_sentence_like(ending)
        same_subject = text.split(maxsplit=2)[:2] == self.draft.split(maxsplit=2)[:2]
        return not (like_draft or same_subject or text.rstrip(".").casefold() in self.given.casefold())

    def explains_remark(self, reply: str, text: str) -> bool:
        """What follows "No changes needed." is the reason for that, unless it is like the draft."""
        first = reply.partition("\n")[0]
        declined = first not in text and self.is_remark(first) and not prose.objects(first)
        return declined and not chatter.lead_in(first) and self._likeness(text) < ALIKE / 2

    def _may_be_own_words(self, sign_off: re.Match[str], chatty: bool) -> bool:
        """A letter may end "Let me know if you can come", a review "I kept the receipt", release notes "Changes:"."""
        line, _, later = sign_off.string[sign_off.start() :].partition("\n")
        about_editing = chatter.EDITING.search(line)
        if sign_off["offer"]:
            mid_paragraph = sign_off.string[sign_off.start() - 1] != "\n" and not chatty
            in_letter = chatter.ADDRESSES_READER.search(self.draft) or later
            return bool((mid_paragraph or in_letter) and not about_editing)
        if sign_off["account"]:
            personal = chatter.FIRST_PERSON.search(self.draft) or chatter.ADDRESSES_READER.search(self.draft)
            return bool(personal and not about_editing)
        if sign_off["version"]:
            return bool(re.search(r"version|release", f"{self.draft.casefold()} {self.asked}") and not about_editing)
        return bool(sign_off["section"] and (not chatty or sign_off["section"].strip("*:").lower() in self.asked))

    def _only_introduces(self, line: str, rest: str) -> bool:
        """In any language: a line that ends in a colon and is about nothing in the request, before the draft again."""
        words = _words(line)
        if not line.endswith((":", "\uff1a")) or not 3 <= words.total() <= 15 or _SALUTATION.match(line):
            return False
        unrelated = all(len(word) < 5 for word in words & (self.draft_words + _words(self.asked)))
        return unrelated and not _LIST_ITEM.match(rest) and self._likeness(rest) >= ALIKE

    def _without_preamble(self, text: str) -> str:
        lines = text.split("\n", MOST_CHATTER)
        for number, line in enumerate(lines[:MOST_CHATTER]):
            lead_in = chatter.lead_in(line)
            about_revision = chatter.REVISION.search(lead_in) or chatter.REVISED_LABEL.match(line)
            # A draft that itself opens "Sure, here is the list:" is no reason to keep "here is the revised version:".
            unlike_draft = about_revision and not chatter.REVISION.search(f"{self.draft}\n{self.asked}")
            if not lead_in or (not unlike_draft and self._wants_line(lead_in)):
                continue
            before, after = "\n".join(lines[:number]), "\n".join([line[len(lead_in) :], *lines[number + 1 :]]).strip()
            if about_revision:
                if chatter.is_note(before) or self._likeness(after) >= self._likeness(before):
                    return after
            # "Here is your invoice:" presents something of the draft's own, and "Here is a shorter one:" does not.
            elif not number and all(len(word) < 5 for word in _words(lead_in) & self.draft_words):
                return after
        first, _, rest = text.partition("\n")
        first, is_paragraph, rest = first.strip(), rest.startswith(("\n", "\r\n")), rest.strip()
        is_aside = chatter.is_opener(first) or self.is_remark(first) or self._only_introduces(first, rest)
        return rest if is_paragraph and is_aside and not self._wants_line(first) else text

    def _without_label(self, text: str) -> str:
        label = _LABEL.match(text)
        if not label or self._wants_label(name := label["name"].lower()):
            return text
        rest = text[label.end() :]
        value, _, more = rest.partition("\n")
        # An echoed label heads the whole text, where the "Subject:" of an email heads only its own line.
        opens_like_draft = _overlap(_words(value), _words(self.draft.partition("\n")[0])) >= ALIKE
        heads_all = not value.strip() or not more or opens_like_draft or name == "draft"
        return rest.strip() if heads_all and (name in self.input_names or chatter.NAMES_TEXT.fullmatch(name)) else text

    def _wants_label(self, name: str) -> bool:
        """Whether the draft has this label, or the request has it other than as the name of an input."""
        label = rf"\b{re.escape(name)}\**:"
        spelled_out = re.search(label if name in _PROMPT_LABELS else rf"(?<=[^\n]){label}", self.asked)
        return bool(spelled_out or re.search(label, self.draft, re.I))

    def _wants_line(self, line: str) -> bool:
        """Whether the draft has much the same line, or the request quotes it."""
        words = straight(line).partition(":")[0].strip(" *#.!").casefold()
        quoted = len(words) > 3 and any(quote + words in self.asked for quote in "\"'`")
        return quoted or self._has_sentence_like(line)

    def _has_sentence_like(self, sentence: str) -> bool:
        words = _words(sentence)
        return any(_overlap(own, words) >= ALIKE for own in self._draft_sentences)

    @cached_property
    def _draft_sentences(self) -> list[Counter[str]]:
        return [_words(sentence) for sentence in set(prose.sentences(self.draft))]

    def _likeness(self, text: str) -> float:
        return _overlap(_words(text), self.draft_words)


def _code_blocks(text: str) -> tuple[list[str], str]:
    """The contents of the outermost Markdown fences, and the text outside them."""
    blocks: list[str] = []
    outside: list[str] = []
    position = depth = 0
    marker = ""
    for fence in _FENCE.finditer(text):
        if not depth:
            outside.append(text[position : fence.start()])
            position, marker, depth = fence.end(), fence[1], 1
        elif fence[1].startswith(marker):
            depth += 1 if fence[2].strip() else -1
            if not depth:
                blocks.append(text[position : fence.start()])
                position = fence.end()
    (blocks if depth else outside).append(text[position:].removesuffix("```"))
    return [textwrap.dedent(block).strip() for block in blocks if block.strip()], "".join(outside).strip()


def _unwrapped(text: str) -> str:
    """A text that is one quotation, without the marks of that."""
    if all(line.startswith(">") and not line.startswith(">>") for line in text.splitlines()):
        text = re.sub(r"(?m)^> ?", "", text)
    wrapped = _WRAPPED.fullmatch(text)
    return "".join(wrapped.groups("")).strip() if wrapped else text


def _words(text: str) -> Counter[str]:
    """Chinese and Japanese have no spaces, so each of their characters counts as a word."""
    return Counter(_WORD.findall(text.casefold()))


def _overlap(one: Counter[str], other: Counter[str]) -> float:
    """Dice's coefficient: 0 with no word in common, 1 with the same words."""
    shared = (one & other if len(one) < len(other) else other & one).total()
    return 2 * shared / (one.total() + other.total()) if shared else 0.0
