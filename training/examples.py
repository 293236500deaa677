"""What each classifier learns from: the labelled files beside this one, and real people's words."""

import random
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from tokenizers import Tokenizer

from batonpass.integrations.mail.language import looks_english
from batonpass.memory.classifier import EMBEDDER
from batonpass.memory.words import sentences, stem, words
from training import public
from training.labelled import read, variants

_WORD = re.compile(r"[A-Za-z']+")
_NOUN = re.compile(r"\b(?:the|a|my|of|about) ([a-z]{4,})\b")
_TYPICAL = 8  # A word is of a domain if it is this many times commoner there than elsewhere.
# LAPS's labels are loose: "I'd like to cook this for dinner" counts, for the sake of "dinner".
_LAPS_WEIGHT = 0.2
_BORROWED_WEIGHT = 0.3


@dataclass(frozen=True)
class Example:
    text: str
    labels: tuple = ()
    weight: float = 1
    is_detailed: bool = False  # Whether it has every label that applies, and not only the main one.


def _labelled(name):
    """The examples in a labelled file, each also in lower case and without punctuation.

    That is how people often type or dictate.
    """
    found = []
    for line, labels in read(Path(__file__).with_name(name)):
        for text in variants(line):
            for spelling in (text, re.sub(r"[^\w\s]", "", text.lower())):
                found.append(Example(spelling, tuple(labels), weight=0.5, is_detailed=True))
    return found


def _borrowed(examples, *labels):
    """Another classifier's examples, with these labels instead and less weight."""
    return [
        Example(example.text, labels, example.weight * _BORROWED_WEIGHT) for example in examples
    ]


def _frequencies(texts):
    counts = Counter(word for text in texts for word in set(_WORD.findall(text.lower())))
    return Counter({word: count / len(texts) for word, count in counts.items()})


def _on_other_subjects(texts, elsewhere, kept):
    """The texts with random nouns in place of their domain's own words, except those in `kept`.

    Otherwise the classifier would learn the subject, and not the act of stating a preference.
    """
    inside = _frequencies(texts)
    outside = _frequencies(elsewhere)
    nouns = sorted({noun for text in elsewhere for noun in _NOUN.findall(text)})
    rng = random.Random(0)

    def swapped(match):
        word = match[0].lower()
        if word not in kept and inside[word] > _TYPICAL * outside[word]:
            return rng.choice(nouns)
        return match[0]

    return [_WORD.sub(swapped, text) for text in texts]


def _prompts(data):
    prompts = public.prompts(data, "training")
    return [
        Example(sentence.text) for prompt in prompts for sentence in public.own_sentences(prompt)
    ]


def _laps(data, domain, elsewhere, kept):
    """Examples from one domain of LAPS.

    A turn with no confirmed preference often has one all the same, so only its questions serve as
    negative examples.
    """
    stated, asked = [], []
    for turn in public.turns(data, domain, "training"):
        for text in sentences(turn.text):
            if turn.is_stated_in(text):
                stated.append(text)
            elif not turn.preferences and text.endswith("?"):
                asked.append(text)
    stated += _on_other_subjects(stated, elsewhere, kept)
    positive = [Example(text, ("preference",), _LAPS_WEIGHT) for text in stated]
    return positive + [Example(text) for text in asked]


def _preferences(data, domains):
    own = _labelled("preferences.txt") + _labelled("pasted.txt")
    prompts = _prompts(data)
    found = own + prompts
    found += _borrowed(_labelled("facts.txt"), "preference")
    found += _borrowed(example for example in _labelled("forgetting.txt") if example.labels)
    positive = [example.text.lower() for example in own if example.labels]
    counts = Counter(word for text in positive for word in _WORD.findall(text))
    kept = {word for word, count in counts.items() if count >= 6}
    for domain in domains:
        found += _laps(data, domain, [example.text for example in own + prompts], kept)
    return found


def for_classifier(name, data, domains):
    if name == "preferences":
        return _preferences(data, domains)
    own = _labelled(f"{name}.txt")
    if name == "facts":
        preferences = _labelled("preferences.txt")
        rules = [example for example in preferences if {"firm", "once"} & set(example.labels)]
        return own + _borrowed(rules)
    if name == "forgetting":
        others = _labelled("facts.txt") + _labelled("preferences.txt") + _prompts(data)
        return own + _borrowed(example for example in others if "corrects" not in example.labels)
    if name == "optouts":
        own += [example for example in _labelled("preferences.txt") if not example.labels]
    return [replace(example, weight=1) for example in own]


def english_stems(data):
    """The stems that the language check takes for English.

    A word from public data counts only if it is in two English sentences, which leaves out most
    names and typos.
    """
    own = []
    for path in Path(__file__).parent.glob("*.txt"):
        own += [example.text for example in _labelled(path.name)]
    real = [example.text for example in _prompts(data)]
    for domain in public.DOMAINS:
        real += [turn.text for turn in public.turns(data, domain, "training")]
    english = filter(looks_english, real)
    counts = Counter(stem(word) for text in english for word in set(words(text)))
    found = {stem(word) for text in own for word in words(text)}
    found |= {word for word, count in counts.items() if count >= 2 and len(word) > 3}
    pieces = Tokenizer.from_pretrained(EMBEDDER.name).get_vocab()
    # The tokenizer's shorter pieces are often of other languages.
    found |= {stem(word) for word in pieces if len(word) > 5}
    return sorted(word for word in found if word.isascii() and word.replace("'", "").isalpha())
