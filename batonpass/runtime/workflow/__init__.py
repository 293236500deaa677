"""Deterministic code only: it runs in Temporal's sandbox, and replays from history."""
