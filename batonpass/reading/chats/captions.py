"""The captions of a call, as VTT or SRT.

A cue lasts a few seconds, so one sentence may take several.
"""

import html
import re
from dataclasses import replace

from batonpass.reading.chats.turns import Utterance

_TIMES = re.compile(r"\s*[\d:.,]+\s+-->\s")
_VOICE = re.compile(r"<v[\w.]*\s([^>]+)>|([^:.!?<]{1,100}):(?=\s|$)")
_UNNAMED = "(no name)"
_TAG = re.compile(r"<[^<>]*>")


def read_captions(text: str) -> list[Utterance]:
    """The turns in captions, or none if the text has no cue near its start.

    A cue with no name is nobody's, since the speaker may have changed.
    """
    if not any(map(_TIMES.match, text[:2000].split("\n"))):
        return []
    found: list[Utterance] = []
    speaker = _UNNAMED
    is_in_cue = False
    for line in map(str.strip, text.split("\n")):
        if _TIMES.match(line) or not line:
            speaker = _UNNAMED
            is_in_cue = bool(line)
            continue
        if not is_in_cue:  # A cue's id, a note or the file's header.
            continue
        line = line.removeprefix("- ")
        if voice := _VOICE.match(line):
            speaker = (voice[1] or voice[2]).strip() or _UNNAMED
            line = line[voice.end() :]
        words = html.unescape(_TAG.sub("", line)).strip()
        if found and found[-1].speaker == speaker:
            found[-1] = replace(found[-1], text=f"{found[-1].text} {words}")
        else:
            found.append(Utterance(speaker, words))
    return found
