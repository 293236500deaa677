"""Finds the ranking's weights: those under which each question's evidence is likeliest among its candidates."""

import numpy as np

PENALTY = 0.002  # Keeps weights small, so that they carry over to other data.


async def examples(memory, user, conversation):
    found = []
    for question in conversation["questions"]:
        candidates = await memory.searcher.candidates([user], question["question"])
        right = np.array([row.name in question["evidence"] for row in candidates.rows], float)
        found.append((candidates.features, right / len(set(question["evidence"]))))
    return found


def fit(found):
    names = list(found[0][0])
    matrix = np.vstack([np.column_stack([features[name] for name in names]) for features, _ in found])
    right = np.concatenate([right for _, right in found])
    owner = np.repeat(np.arange(len(found)), [len(right) for _, right in found])
    mass, weights = np.bincount(owner, right), np.zeros(len(names))
    for _ in range(40):  # Newton's method, in short steps. The problem is convex.
        odds = np.exp(matrix @ weights)
        chance = odds / np.bincount(owner, odds)[owner]
        centred = matrix - np.column_stack([np.bincount(owner, chance * column) for column in matrix.T])[owner]
        slope = centred.T @ right / len(found) - PENALTY * weights
        curve = (centred.T * chance * mass[owner]) @ centred / len(found) + PENALTY * np.eye(len(names))
        step = np.linalg.solve(curve, slope)
        weights += step * min(0.7, 0.5 / np.abs(step).max())
    return {name: round(float(weight), 1) for name, weight in zip(names, weights, strict=True)}
