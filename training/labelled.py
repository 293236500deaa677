"""Files of sentences, each under a heading such as `[preference firm]` or `[none]`."""

import random
import re

SAMPLE = 60  # Of the sentences that a line with {choices|like|these} can make.


def variants(line):
    chance = random.Random(line)
    made = (
        re.sub(r"\{(.*?)\}", lambda choices: chance.choice(choices[1].split("|")), line)
        for _ in range(SAMPLE)
    )
    return list(dict.fromkeys(sentence.strip() for sentence in made))


def read(path):
    rows, labels = [], []
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            labels = [label for label in line.strip("[]").split() if label != "none"]
        elif line and not line.startswith("#"):
            rows.append((line, labels))
    return rows
