"""Files of sentences, each under a heading such as `[preference firm]` or `[none]`."""

import random
import re

SAMPLE = 60  # How many sentences are drawn from a line with {choices|like|these}.


def variants(line):
    """The distinct sentences drawn from a line. They are the same each time."""
    rng = random.Random(line)

    def choose(choices):
        return rng.choice(choices[1].split("|"))

    drawn = [re.sub(r"\{(.*?)\}", choose, line).strip() for _ in range(SAMPLE)]
    return list(dict.fromkeys(drawn))


def read(path):
    """Each line of a file, with the labels of the heading above it."""
    rows = []
    labels = []
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            labels = [label for label in line.strip("[]").split() if label != "none"]
        elif line and not line.startswith("#"):
            rows.append((line, labels))
    return rows
