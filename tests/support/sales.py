"""A script for `leads` and `outreach`."""

LEAD = {"user": "zoe", "email": "zoe@a.example", "first_name": "Zoe", "company": "A <b>Ltd"}
REPLIES = {
    "research": {"findings": ["They have <b>twelve</b> writers."]},
    "qualify": {"reason": "A fit.", "score": 80, "verdict": "qualified"},
    "draft": {"subject": "Hello", "body": "May we help?"},
    "sort": {"intent": "interested", "summary": "They want more."},
}
