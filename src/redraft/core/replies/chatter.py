"""The words in which a chat model talks about a text. `rewrites` weighs them against the draft before it cuts."""

import re

from redraft.core.replies import prose
from redraft.core.replies.prose import TEXT, any_of, either
from redraft.core.text import straight

# A preamble or a remark shows itself within this many characters.
_OPENING = 400

_REVISED = either("revised rewritten reworded refined improved corrected updated edited fixed polished final new")
_EDITED = either("revised rewritten rewrote reworded rephrased changed added removed replaced shortened fixed")
_EDITED = rf"i(?:'ve| have)? (?:also )?(?:{_EDITED}|corrected|kept|made|updated|incorporated|addressed)\b"
_ASSENT = either(
    "sure certainly absolutely okay ok understood claro natürlich gerne klar certo конечно 好的 当然 はい 물론입니다",
    "sure thing|of course|got it|no problem|good catch|good point|por supuesto|bien sûr",
    "you(?:'re| are) (?:absolutely )?right",
    "(?:thanks|thank you) for (?:the|your) feedback",
    "(?:i apologi[sz]e|my apologies|sorry) for the (?:confusion|oversight|mistake|error)",
)
_HERE_IS = either("voici ecco вот", "here(?:'s| is| it is| you go)|below is|hier ist|aqu[ií] (?:está|tienes)")

# Before the text.
NAMES_TEXT = any_of(rf"(?:{_REVISED} )?(?:draft|text|version|output|code|response|answer)", rf"{_REVISED} {TEXT}")
REVISED_LABEL = any_of(
    r"^[#* ]{0,6}(?:revised|rewritten|revision|rewrite)(?: \w+){0,2}\**:\**",
    rf"^[#* ]{{0,6}}{_REVISED} (?:draft|version|text)\**(?::\**|$)",
)
REVISION = any_of(
    rf"\b(?:revis(?:ed|ions?)|rewrit\w+|reworded|(?:{_REVISED}|\w+er|concise) (?:version|draft))\b",
    rf"\b(?:the|an?|my) (?!final|new){_REVISED} (?:\w+ )?{TEXT}\b",
    r"\b(?:based on|following|incorporat\w+|address\w+|per|with) (?:the|your) feedback\b",
    either("überarbeitet korrigiert verbessert révisé corrigé amélioré revisad corregid corrigid mejorad rivist"),
    either("herziene poprawion исправленн переработанн 修改后 修改後 修订 改进后 修正版 修正した 改訂 수정된 수정한"),
)
PRESENTS = any_of(rf"(?:^|[.!,] ){_HERE_IS}\b", rf"^{_ASSENT}[,.!\uff0c\uff01\u3001]", "以下[是はがに]|这是|다음은")
_UP_TO_COLON = re.compile(r".*?(?::(?:\*\*)?(?=\s|$)|\uff1a)")
_PRESENTING_SENTENCE = any_of(rf"(?:{_ASSENT}\W++)*+{_HERE_IS} (?:the|a|my) {_REVISED} (?:text|draft|version)\.(?= )")
_OPENER = any_of(
    rf"(?:{_ASSENT}\W++)++",
    rf"(?:{_ASSENT}\W++)*+(?:{_HERE_IS}|{_EDITED}) .*\b(?:version|draft|feedback|revised).*",
    rf"(?:{_ASSENT}\W++)*+i(?:'ve| have)? (?:revised|rewritten|rewrote|reworded) (?:it|the {TEXT})\b.*",
    rf"(?:thanks|thank you) for (?:the|your) feedback\W++{_EDITED} (?:it|the {TEXT})\b.*",
)
_NOTE = any_of(rf"\W*+(?:{_ASSENT}\b|{_EDITED}|(?:the |this )?{_REVISED} {TEXT}|original\b|before:|changes\b)")

# After the text.
_OFFER = either(
    "(?:please |just )?let me know (?:if|whether|what)",
    "(?:i )?hope (?:this|that) (?:helps|works|meets|is)",
    "feel free to (?:ask|adjust|let me|tweak|modify)",
    "(?:would you like|do you want|want) me to|is there anything else",
    r"if you(?:'d| would)? (?:like|need|want)[^\n.]{0,60}(?:let me know|i can)",
    "lass(?:en sie)? (?:es )?mich wissen|ich hoffe, das|j'espère que (?:cela|ça)|n'hésitez pas à me",
    "espero que (?:esto|te|isso)|avísame si|希望这|如果?需要?进一步",
)
_ABOUT_REWRITE = either(
    r"(?:in )?(?:this|the) (?:revised|rewritten) \w+ (?!is \d)",
    r"(?:word|character) count\b|changes made\**:|explanation of (?:the )?changes|(?:here(?:'s| is) )?what i changed",
)
_ABOUT_VERSION = rf"(?:in )?this (?:{_REVISED} {TEXT}|version|revision|rewrite)\b"
_HEADING = r"(?:(?:key |main |summary of |what )?(?:changes|changed|improvements)|explanation|rationale)\**(?::|$)"
# The groups are kinds of sign-off that may be the text's own words, each in another kind of text.
SIGN_OFF = any_of(
    rf"(?:^|(?<=[.!] ))[(*_]{{0,2}}(?P<offer>{_OFFER})",
    rf"(?<=\n)[(*_# ]{{0,5}}{_ABOUT_REWRITE}",
    rf"(?<=\n\n)(?:---\s{{1,3}}(?=(?:{_HEADING}|note\b))|[(*_# ]{{0,5}}(?:note\W{{1,4}}(?:{_EDITED}|{_ABOUT_VERSION})|"
    rf"(?P<account>{_EDITED})|(?P<version>{_ABOUT_VERSION})|(?P<section>{_HEADING}|it(?: is \w+)? now\b)))",
)
EDITING = any_of(
    r"\b(?:(?:any|further|other|more|additional) (?:change|adjustment|edit|modification)s|tweak|revis|refine|rewrit)",
    r"\b(?:feedback|draft|wording|tone|concise|shorter|longer|me to:|me to (?:adjust|change))(?!\w)",
    "änderungen|cambios|ajustes|modifications|修改|调整",
)
ADDRESSES_READER = any_of(r"\b(?:you|your|dear|hi|hello|thanks|regards|ihre?|vous|votre|usted)\b|[您你]")
FIRST_PERSON = any_of(r"\b(?:i|we|my|our)\b")

# In place of the text.
_CANNOT = r"\bi(?:'m| am)? (?:can ?not|can't|won't|will not|unable to|not able to|(?:do not|don't) need to) (?:\w+ )?"
# A whole sentence's end, so that "I can't help with that order, but ..." is no refusal.
_REFUSES = any_of(
    rf"{_CANNOT}(?:help|assist)(?: you)? with (?:that|this)(?: request| one)?(?:, sorry)?$",
    rf"sorry,? (?:but )?{_CANNOT}do that$|\bi (?:must|have to) (?:\w+ly )?decline (?:this|that) request$",
    r"\bkann (?:ich )?diese anfrage (?:\w+ ){0,2}nicht (?:erfüllen|bearbeiten)$",
    r"\b(?:(?:dabei|damit) kann ich|ich kann (?:\w+ )?(?:dabei|damit)) (?:\w+ ){0,2}nicht (?:weiter)?helfen$",
    r"\b(?:no puedo|não posso|non posso) (?:ayudar|ajudar|aiutar)\w* (?:con|com) (?:es[ot]o?|isso|questo)$",
    r"\bno puedo (?:ayudar\w*|cumplir) con es\w+ (?:solicitud|petición)$",
    r"\bje ne peux pas (?:vous |t')?aider(?: (?:avec|pour|sur) (?:cela|ça|cette demande))?$",
    r"\bне могу (?:помочь с этим|с этим помочь)$",  # noqa: RUF001
    r"我(?:无法|無法|不能)(?:帮助|协助|協助|满足|处理)[你您]?(?:处理|完成)?(?:[这這]个?|此|该)(?:请求|請求|要求)$",
    r"(?:それ|その(?:ご)?(?:依頼|要望|リクエスト))(?:に|について)?はお(?:手伝い|応え)できません$",
)
_DECLINES = any_of(
    _REFUSES.pattern,
    rf"{_CANNOT}(?:rewrit|revis|rephras|improve (?:on |upon )?(?:it|th)|comply|fulfil+ (?:that|this|your) request)",
    r"(?:\bnot|n't) (?:\w+ ){0,2}(?:rewrite|reword|rephrase) (?:it|th\w+)\b|"
    r"\bi(?:'d| would) rather not (?:change|edit)",
    r"\bnicht (?:umschreiben|überarbeiten)|\bno puedo reescribir|\bne peux pas réécrire|无法(?:改写|重写)",
    r"\bi (?:dis)?agree with the feedback\b.*\bdraft\b",
    rf"{_CANNOT}(?:provide|write|create|generate) (?:\w+ ){{0,4}}(?:version|rewrite|revision|review|content)",
    r"\bas an ai\b",
    r"\b(?:please|could you|can you) (?:provide|share|paste|clarify) (?:\w+ ){1,5}(?:draft|text|feedback|review)\b",
    r"(?:^|\bi(?:'d|'ll|'ve| would| will| have)? )(?:keep|kept|leave|left) (?:it|the draft|the text) (?:as |unchanged)",
    r"^(?:unchanged|lgtm|same as (?:before|above|the draft)|(?:\w+ )?looks (?:good|great|fine)(?: to me| as is)?)$",
    rf"(?:^|, |\b(?:but|since|as|that|think|believe) )(?:the|this|your) (?:\w+ ){{0,2}}(?:{TEXT}|original) "
    r"(?:\w+ ){0,2}(?:already|indeed|(?:fine|good|great|correct) as)\b",
    rf"^(?:this|it)(?:'s| is) already (?:an? (?:\w+ ){{1,3}}{TEXT}\b|perfect$)",
    r"^(?:it|this|the)(?: \w+){0,3}(?:'s| is)? already (?:meets|satisfies|follows|"
    r"(?:clear|concise|correct|accurate)\b)",
)
_COMMENTS = any_of(
    rf"^(?:the|this|your) (?:(?:rewritten|original|provided|given|current|previous|above) {TEXT}|draft) (?:Q )?"
    r"(?:is|was|does|has|looks|reads|meets|needs|seems|remains|stands|should|\w+ly)\b"
)
# A longer reply that finds fault with the draft goes on to correct it.
_LONGEST_COMPLAINT = 2


def lead_in(line: str) -> str:
    """The start of a line that presents a text, as "Sure! Here is the revised version:" does. Else empty."""
    if label := REVISED_LABEL.match(line) or _PRESENTING_SENTENCE.match(straight(line[:_OPENING])):
        return label[0]
    start = _UP_TO_COLON.match(line[:_OPENING])
    if not start:
        return ""
    words = straight(start[0]).strip("*# ")
    if line[start.end() :].strip():
        # With the text on the same line, the words before the colon are more likely to be part of it.
        presents = PRESENTS.search(words) and (REVISION.search(words) or words.endswith(("it is:", "you go:")))
        return start[0] if presents else ""
    return start[0] if PRESENTS.search(words) or REVISION.search(words) else ""


def is_opener(line: str) -> bool:
    """Whether a line only takes up the request, as "Sure!" does."""
    return len(line) < _OPENING and bool(_OPENER.fullmatch(straight(line).strip()))


def is_note(text: str) -> bool:
    """Whether a text opens as a note from the model to whoever asked for the rewrite."""
    return bool(_NOTE.match(straight(text[:_OPENING]))) or is_remark(text)


def is_refusal(text: str) -> bool:
    """Whether a text only turns the request down, perhaps after an apology."""
    said = prose.own_sentences(text) if len(text) < _OPENING else []
    return 0 < len(said) <= 2 and bool(_REFUSES.search(said[-1]))


def is_remark(text: str) -> bool:
    """Whether a text opens by approving a draft, commenting on it or declining to rewrite it."""
    said = prose.own_sentences(text[: 2 * _OPENING])
    opening = said[:2]
    if any(_DECLINES.search(sentence) or prose.asks_no_change(sentence) for sentence in opening):
        return True
    comment = next(filter(_COMMENTS.search, opening), None)
    return comment is not None and (len(said) <= _LONGEST_COMPLAINT or not prose.objects(comment))
