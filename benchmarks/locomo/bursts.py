"""LoCoMo as people text: each turn broken into short messages, which follow one another in a burst.

LoCoMo marks whole turns as evidence, so a model says which message holds each answer. That needs `transformers` and
`torch`, which the project does not install.
"""

import re
from bisect import bisect_right
from collections import Counter
from datetime import datetime, timedelta
from functools import cache

from batonpass.memory.words import sentences

_READER = "distilbert/distilbert-base-cased-distilled-squad"
_CLAUSE = re.compile(r",? (?=but |because )|, (?=and |so )| [-\u2013] |; ")
_LONG = 14  # Words. A longer sentence is sent a clause at a time.
_GAP = timedelta(seconds=16)  # The median between two messages of a real burst.


def _messages(text):
    found = []
    for sentence in sentences(text):
        found += _CLAUSE.split(sentence) if len(sentence.split()) > _LONG else [sentence]
    return [message for message in found if message.strip()]


def broken(conversation):
    """Each question's evidence is then one message of each of its turns."""
    turns, clock = [], {}
    for turn in conversation["turns"]:
        for place, text in enumerate(_messages(turn["text"])):
            clock[turn["thread"]] = clock.get(turn["thread"], datetime.fromisoformat(turn["at"])) + _GAP
            turns.append(turn | {"id": f"{turn['id']}/{place}", "text": text, "at": clock[turn["thread"]].isoformat()})
    whole = {turn["id"]: turn for turn in conversation["turns"]}
    questions = []
    for question in conversation["questions"]:
        places = {id: _answering(question["question"], whole[id]) for id in question["evidence"] if id in whole}
        questions.append(question | {"evidence": [f"{id}/{places.get(id)}" for id in question["evidence"]]})
    return {"turns": turns, "questions": questions}


@cache
def _reader():
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer

    return AutoTokenizer.from_pretrained(_READER), AutoModelForQuestionAnswering.from_pretrained(_READER).eval()


def _answering(question, turn):
    """The place of the message in which a question-answering model finds the answer likeliest to begin."""
    tokenizer, model = _reader()
    text, starts = f"{turn['speaker']} said: ", []
    for message in _messages(turn["text"]):
        starts.append(len(text))
        text += f"{message} "
    given = tokenizer(question, text, return_offsets_mapping=True, return_tensors="pt")
    odds = model(given["input_ids"], given["attention_mask"]).start_logits[0].exp().tolist()
    totals = Counter()
    for side, (start, _), chance in zip(given.sequence_ids(), given["offset_mapping"][0].tolist(), odds, strict=True):
        if side == 1 and start >= starts[0]:
            totals[bisect_right(starts, start) - 1] += chance
    return totals.most_common(1)[0][0]
