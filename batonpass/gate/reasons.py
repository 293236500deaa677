"""Why an output came to a person, in their words."""

from batonpass.gate.policy import Case
from batonpass.gate.statistics import Gate
from batonpass.protocol.values import encode

_NOTABLE = 0.3  # In log-odds.
_CLOSE = "it could as well be {runner_up}"
_BECAUSE = {
    "margin": _CLOSE,
    "lead": _CLOSE,
    "support": "few decided cases back this label",
    "familiar": "it is unlike the cases decided so far",
    "like_wrong": "people corrected similar cases",
    "stated": "the model's own confidence is {stated:g}",
    "unstated": "the model gave no usable confidence",
    "tokens": "the model hesitated over its words",
    "agreement": "the model answered differently when asked again",
    "failed_checks": "earlier attempts failed their checks",
}


def reason(gate: Gate, case: Case, runner_up: str | None = None) -> str:
    if gate.policy is None or gate.threshold is None or case.risk is None:
        lately = f"The gate became cautious because {gate.why}. " if gate.why else ""
        return f"{lately}There is not enough evidence yet to pass anything unreviewed, so all is reviewed."
    if case.rung < gate.policy.earned:
        return f"A random audit, which {case.chance:.0%} of outputs like this get."
    pushes = gate.policy.calibration.pushes(case.signals)
    strongest = [
        name
        for name in sorted(pushes, key=lambda name: -pushes[name])[:2]
        if pushes[name] > _NOTABLE
    ]
    facts = {"runner_up": encode(runner_up), "stated": case.signals.get("stated", 0)}
    because = " and ".join(dict.fromkeys(_BECAUSE[name].format(**facts) for name in strongest))
    chance = f"Its chance of being wrong is about {case.risk:.0%}, and up to {gate.threshold:.0%} may pass"
    return f"{chance}: {because}." if because else f"{chance}."
