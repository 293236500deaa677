"""Generated machines, and generated things that happen to them, on real Temporal: `python -m benchmarks.simulation`.

`scenarios` draws a scenario from a seed, `machines` builds it, `actions` plays it, `world` logs what its callees did,
and `promises` judges that log. `live` has the model, the actions and the promises of a live chat.
To add an action, give it a weight in `scenarios` and a method in `actions`.
"""
