"""A script for the `content` pipeline."""

from batonpass.testing import ScriptedModel

BRIEF = {"user": "ada", "brief": "Finding slow queries"}
DRAFT = {"title": "Slow queries", "body": "Start with pg_stat_statements."}
REPLIES = {
    "preferences": {"preferences": []},
    "interviewer": {"questions": ["Which database?"]},
    "researcher": {"findings": ["pg_stat_statements ranks queries by total time."]},
    "strategist": {"angle": "Measure before tuning.", "outline": ["Rank", "Explain"]},
    "writer": DRAFT,
    "reviewer": {"notes": "Clear.", "verdict": "accept"},
}
UNSURE = DRAFT | {"confidence": 0.2}


def script(**changes):
    return ScriptedModel(REPLIES | changes)
