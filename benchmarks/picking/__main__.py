"""What the classifiers pick, of sentences that they were not trained on: `python -m benchmarks.picking DATA`."""

import csv
import json
import sys
from collections import Counter
from pathlib import Path

from batonpass.mail.intent import opts_out
from batonpass.memory.beliefs import picking
from batonpass.memory.beliefs.conversation import UnknownSpeakerError, user_sentences
from benchmarks.prefeval.cases import filler_exchanges
from training.labelled import read


def sentences_of(text):
    try:
        return [sentence.text for sentence in user_sentences(text)]
    except UnknownSpeakerError:  # Such a text teaches nothing.
        return []


def share(name, texts):
    said = list(map(sentences_of, texts))
    picked = iter(picking.readings([sentence for sentences in said for sentence in sentences]))
    count = sum(any([next(picked).lasting for _ in sentences]) for sentences in said)  # noqa: C419
    print(f"{name:<42} {count:>5} of {len(texts):>6}  {count / len(texts):.1%}")


def stopped(name, texts):
    said = Counter(map(opts_out, texts))
    print(f"{name:<42} {said[True]:>5} stopped and {said[None]} held, of {len(texts)}")


def model_labelled(half):
    folder = Path(__file__).with_name(half)
    own, replies = read(folder / "preferences.txt"), read(folder / "optouts.txt")
    share(f"{half}: ordinary preferences", [text for text, labels in own if labels])
    share(f"{half}: commands and questions", [text for text, labels in own if not labels])
    for name, kind in (("opt-outs", ["optout"]), ("look-alikes", ["lookalike"]), ("ordinary replies", [])):
        stopped(f"{half}: {name}", [text for text, labels in replies if labels == kind])


def main(data):
    model_labelled("tuning")
    model_labelled("held_out")
    topics = sorted((data / "prefeval").glob("[a-z]*.json"))
    share("PrefEval's preferences", [case["preference"] for path in topics for case in json.loads(path.read_text())])
    filler = filler_exchanges(data / "prefeval", tuning=False)
    share("PrefEval's filler, the held-out half", [user["content"] for user, _ in filler])
    with (data / "banking77" / "train.csv").open(newline="", encoding="utf-8") as file:
        share("Banking77's messages", messages := [row["text"] for row in csv.DictReader(file)])
    stopped("Banking77's messages, every fifth", messages[::5])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
