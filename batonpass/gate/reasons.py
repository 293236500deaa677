"""Why an output came to a person, in words for that person."""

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
        no_evidence = (
            "There is not enough evidence yet to pass anything unreviewed, so all is reviewed."
        )
        if gate.why:
            return f"The gate became cautious because {gate.why}. {no_evidence}"
        return no_evidence
    if case.rung < gate.policy.earned:
        return f"A random audit, which {case.chance:.0%} of outputs like this get."
    contributions = gate.policy.calibration.contributions(case.signals)
    strongest = sorted(contributions, key=lambda name: -contributions[name])[:2]
    notable = [name for name in strongest if contributions[name] > _NOTABLE]
    facts = {"runner_up": encode(runner_up), "stated": case.signals.get("stated", 0)}
    because = " and ".join(dict.fromkeys(_BECAUSE[name].format(**facts) for name in notable))
    chance = (
        f"Its chance of being wrong is about {case.risk:.0%}, "
        f"and up to {gate.threshold:.0%} may pass"
    )
    return f"{chance}: {because}." if because else f"{chance}."
