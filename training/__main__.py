"""Makes the sentence classifiers' weights: `python -m training DATA [NAME...]`.

It needs the `training` extra.
"""

import argparse
from pathlib import Path

from batonpass.integrations.mail.language import STEMS
from batonpass.memory.classifier import WEIGHTS
from training import examples, fitting, public

CLASSIFIERS = {
    "preferences": fitting.Options(penalty=0.2, meaning=1),
    "facts": fitting.Options(penalty=0.05, meaning=2, landmarks=500, details_have_meaning=True),
    "forgetting": fitting.Options(penalty=0.02, meaning=1, landmarks=300),
    "optouts": fitting.Options(penalty=0.02, meaning=2, is_balanced=True),
    "verdicts": fitting.Options(penalty=0.04, meaning=2, is_balanced=True),
}


def main(data, names, without, out):
    domains = [domain for domain in public.DOMAINS if domain != without]
    for name in names or CLASSIFIERS:
        found = examples.for_classifier(name, data, domains)
        fitting.train(found, CLASSIFIERS[name], out / f"{name}.npz")
        print(f"{name}: {len(found):,} examples")
    (out / STEMS.name).write_text("\n".join(examples.english_stems(data)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder with laps/ and prompts/")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CLASSIFIERS)}")
    parser.add_argument(
        "--without", choices=public.DOMAINS, help="leave a domain out, to be judged by it"
    )
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    main(**vars(parser.parse_args()))
