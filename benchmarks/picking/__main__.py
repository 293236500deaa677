"""What the classifiers pick, of sentences that they were not trained on: `python -m benchmarks.picking DATA`."""

import csv
import json
import sys
from pathlib import Path

from batonpass.memory.beliefs import picking
from batonpass.memory.beliefs.conversation import user_sentences
from training.labelled import read


def share(name, texts):
    said = [[sentence.text for sentence in user_sentences(text)] for text in texts]
    picked = iter(picking.readings([sentence for sentences in said for sentence in sentences]))
    count = sum(any([next(picked).lasting for _ in sentences]) for sentences in said)  # noqa: C419
    print(f"{name:<42} {count:>5} of {len(texts):>6}  {count / len(texts):.1%}")


def main(data):
    own = read(Path(__file__).with_name("preferences.txt"))
    share("ordinary preferences", [text for text, labels in own if labels])
    share("commands and questions from other domains", [text for text, labels in own if not labels])
    topics = sorted((data / "prefeval").glob("[a-z]*.json"))
    share("PrefEval's preferences", [case["preference"] for path in topics for case in json.loads(path.read_text())])
    with (data / "banking77" / "train.csv").open(newline="", encoding="utf-8") as file:
        share("Banking77's messages", [row["text"] for row in csv.DictReader(file)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
