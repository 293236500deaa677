"""The arithmetic behind reported figures."""

import math
import time

import numpy as np


def share(count, total):
    """With its 95% Wilson interval."""
    pull, rate = 1.96**2 / total, count / total
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = ((rate + pull / 2 + side) / (1 + pull) for side in (-half, half))
    return f"{count} of {total}, {rate:.0%} ({max(low, 0):.0%} to {high:.0%})"


def paired(ours, theirs):
    """An exact sign test on the cases where two methods differ."""
    won, lost = (sum(a and not b for a, b in zip(x, y, strict=True)) for x, y in ((ours, theirs), (theirs, ours)))
    p = min(1, 2 * sum(math.comb(won + lost, k) for k in range(min(won, lost) + 1)) / 2 ** (won + lost))
    return f"won {won}, lost {lost}, p = {p:.2g}"


def ratio(samples):
    """The geometric mean of some ratios, and its 95% bootstrap interval."""
    logs = np.log(samples)
    means = np.random.default_rng(0).choice(logs, (10_000, len(logs))).mean(axis=1)
    return f"{np.exp(logs.mean()):.2f}", "({:.2f} to {:.2f})".format(*np.exp(np.percentile(means, [2.5, 97.5])))


async def timed(calls):
    """Awaits each in turn."""
    seconds = []
    for call in calls:
        started = time.perf_counter()
        await call()
        seconds.append(time.perf_counter() - started)
    return percentiles(seconds)


def percentiles(seconds):
    return "p50 {:.1f} ms, p95 {:.1f} ms".format(*1000 * np.percentile(seconds, [50, 95]))
