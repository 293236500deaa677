"""Files of sentences, each under a heading such as `[preference firm]` or `[none]`."""


def read(path):
    rows, labels = [], []
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            labels = [label for label in line.strip("[]").split() if label != "none"]
        elif line and not line.startswith("#"):
            rows.append((line, labels))
    return rows
