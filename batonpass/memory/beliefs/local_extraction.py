"""Extraction for a small model, which can choose among a few answers about one sentence, and little more.

Asked whether a sentence states a preference, the local model does little better than chance, and left free it files
anything under any key. So rules pick the sentences and find the possible values, and the model only chooses among
those. The rules are for English.
"""

import re
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from batonpass.memory.beliefs.extraction import Claim, Setting, an_object, offered, placed
from batonpass.memory.words import COMMON, fold, stem, stems
from batonpass.protocol.keys import OTHER, KeySpec
from batonpass.protocol.values import Json, encode

Ask: TypeAlias = Callable[[str, str, dict[str, Json]], Awaitable[dict[str, Json]]]  # Instructions, text, schema.

_FEELING = (
    r"(dis)?like|love|adore|enjoy|prefer\w*|favou?r\w*|priorit\w+|value|rather|"
    r"(partial|committed|dedicated) to|fond of|keen on|fan of|passion\w*|(un)?interest(ed)? in|"
    r"hate|despise|detest|loathe|abhor|dread|avers\w+|distaste|disdain|bias\w*|afraid|scared|fear|phobia|tired of|"
    r"avoid|refuse|reject|oppose\w*|(steer clear|stay away)|insist|require|stick to|(un|not )willing to|"
    r"allerg\w+|intoleran\w+|sensitiv\w+|(un)?comfortable|struggle|thrive|(learn|work) best|so (i|we) need|"
    r"find [^,]+ (boring|\w+ing|difficult|hard)|"
    r"(won't|will not|will only|would only|would never) \w+|"
    r"(can't|cannot) (stand|bear|handle|tolerate|afford|have|eat|drink|use|wear)|"
    r"(don't|do not) (want|eat|drink|wear|use|buy|watch|play|drive|own|support|believe in|care for|do well)"
)
_HABIT = r"\b(i|we)('m|'re| am| are| will| can)?( \w+ly)? (only|exclusively|strictly|never|always|follow|adhere)\b"
_RULE = (
    r"^(please )?(never|always|avoid|don't use|do not use)\b|\bmust "
    r"(not |never |always )?(be|review|approve|include|use)\b"
)
_STANCE = re.compile(rf"\b(i|we|my|our)\b[^.]{{0,60}}?\b({_FEELING})\b|{_HABIT}|{_RULE}|^(i'm|i am|we're|we are) an? ")
_ABOUT_THEM = re.compile(r"(my|our|keep it)\b")  # Such a sentence may still give a key its value.
_QUOTED = re.compile(r'["\u201c][^"\u201d]*(["\u201d]|$)')
_TASK = re.compile(
    r"\b(i|we)('d| would)? (want|need|like) you\b|^[^,]*:|[={}_]|[?:-]$"
)  # Or pasted text, or a question.
_SHORT = 9  # Words. A longer sentence says more than its one value, so it is kept as well.
_FRAMING = frozenset(stems("prefer like love want use keep write never always must please really mostly everything"))


def _takes_a_stance(sentence: str) -> bool:
    return bool(_STANCE.search(fold(_QUOTED.sub("", sentence))))


def worth_asking(sentence: str) -> bool:
    return bool(_takes_a_stance(sentence) or _ABOUT_THEM.match(fold(sentence))) and not _TASK.search(fold(sentence))


def _cues(key: str, spec: KeySpec) -> set[str]:
    return set(stems(f"{key.rpartition('.')[2]} {spec.description.partition('such as')[0]}"))


def _values(sentence: str, spec: KeySpec, cues: set[str]) -> list[str]:
    """The parts of a sentence that could be a key's value."""
    if re.search('"(integer|number)"', encode(spec.json_schema)):
        return re.findall(r"[$€£]?\d(?:[\d,.]*\d)?k?", sentence)
    quoted = re.findall(r'["\u201c]([^"\u201d]+)["\u201d]', sentence)
    if quoted or spec.check in ("absent", "present"):
        return quoted or re.findall(r"\bthe (?:word|term) (\w+)", sentence)

    def blanked(word: re.Match[str]) -> str:
        return "," if (said := fold(word[0])) in COMMON or stem(said) in cues | _FRAMING else word[0]

    return [span.strip() for span in re.split(r"[,.;!]", re.sub(r"[\w'-]+", blanked, sentence)) if span.strip()]


async def claims(number: int, sentence: str, setting: Setting, ask: Ask) -> list[Claim]:
    said, free = set(stems(sentence)), [Claim(sentence=number, key=OTHER)] * _takes_a_stance(sentence)
    cues = {key: _cues(key, setting.schema.spec(key)) for key in offered(setting) if key != OTHER}
    for key in sorted((key for key in cues if cues[key] & said), key=lambda key: -len(cues[key] & said)):
        spec = setting.schema.spec(key)
        values = _values(sentence, spec, cues[key])
        if len(values) > 1 and not spec.many:
            question = f"{encode(sentence)}\n\nWhich words give {spec.description or key}?"
            choice = an_object(words={"type": "string", "enum": values})
            values = [str((await ask("Choose.", question, choice)).get("words"))]
        found = [Claim(sentence=number, key=key, value=value) for value in values]
        if found := [claim for claim in found if placed(claim, sentence, setting)[0] == key]:
            return found + (free if len(sentence.split()) > _SHORT else [])
    return free
