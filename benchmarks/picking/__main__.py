"""What the classifiers pick, of sentences that they were not trained on: `python -m benchmarks.picking DATA`."""

import argparse
import csv
import json
from collections import Counter
from pathlib import Path

from batonpass.integrations.mail.intent import opts_out, verdict
from batonpass.memory import classifier
from batonpass.memory.beliefs import picking
from benchmarks import figures
from benchmarks.prefeval.cases import TUNING_TOPICS, filler_exchanges
from training import public
from training.labelled import read


def share(name, texts):
    said = [(at, sentence) for at, text in enumerate(texts) for sentence in public.own_sentences(text)]
    read = zip(said, picking.readings([sentence.text for _, sentence in said]), strict=True)
    count = len({at for (at, one), reading in read if reading.is_lasting(in_long_message=one.in_long_message)})
    print(f"{name:<42} {figures.share(count, len(texts))}")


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
    foreign = read(folder / "languages.txt")
    stopped(f"{half}: opt-outs in other languages", [text for text, labels in foreign if labels])
    stopped(f"{half}: other replies in them", [text for text, labels in foreign if not labels])
    print(f"{half}: of all those, {sum(bool(verdict(text)) for text, _ in foreign)} are taken for a verdict")


def main(data, weights):
    classifier.WEIGHTS = weights
    model_labelled("tuning")
    model_labelled("held_out")
    for domain in public.DOMAINS:
        share(f"LAPS, {domain}", [turn.text for turn in public.turns(data, domain, "held out") if turn.preferences])
    share("Arena-Hard's prompts", public.prompts(data, "held out"))
    topics = [path for path in sorted((data / "prefeval").glob("[a-z]*.json")) if path.stem not in TUNING_TOPICS]
    share("PrefEval's preferences", [case["preference"] for path in topics for case in json.loads(path.read_text())])
    filler = filler_exchanges(data / "prefeval", tuning=False)
    share("PrefEval's filler, the held-out half", [user["content"] for user, _ in filler])
    with (data / "banking77" / "train.csv").open(newline="", encoding="utf-8") as file:
        share("Banking77's messages", messages := [row["text"] for row in csv.DictReader(file)])
    stopped("Banking77's messages, every fifth", messages[::5])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", type=Path, default=classifier.WEIGHTS, help="as `python -m training --out` wrote")
    main(**vars(parser.parse_args()))
