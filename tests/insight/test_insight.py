"""`audit` and `retention`."""

from xml.etree import ElementTree

from tests.memory.test_learning import claims
from tests.support.content import REPLIES


def test_the_audit_shows_where_a_sensitive_value_can_go(project):
    report = project.json("audit", "content")
    assert report["sensitive"] == [
        {
            "key": "account.budget",
            "written_by": ["researcher"],
            "read_by": ["strategist"],
            "masked_for": ["writer"],
            "reaches": [],
        }
    ]
    assert report["read_never_written"] == []
    assert "style.max_words" in project.cli("audit", "content").stdout


def test_retention_counts_what_reaches_each_agent_beside_the_baselines(project, model_server):
    extract = claims(
        ("important", "style.banned_word", "important"),
        ("Happy", "style.required_phrase", "Happy shipping"),
        ("73", "style.max_words", "73"),
        ("like", "other", ""),
    )

    def answer(asked):
        obedient = {"title": "A lighthouse", "body": "Happy shipping"}
        own = {"preferences": extract(asked), "summary": {"summary": "They like a lighthouse."}, "writer": obedient}
        return {"confidence": 1} | (REPLIES | own)[asked.state]

    model_server.answer = answer
    report = project.json("retention", "content")
    writer = next(row["methods"] for row in report["agents"] if row["agent"] == "writer")
    assert {method: score["reached"] for method, score in writer.items()} == {
        "batonpass": 5,
        "transcript": 5,
        "summaries": 1,
    }
    assert writer["batonpass"]["obeyed"] == 5
    assert not (project.home / "published").exists()
    assert "Preferences obeyed" in "".join(ElementTree.parse(project.folder / "retention.svg").getroot().itertext())
