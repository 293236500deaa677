"""The user model: observations, the beliefs derived from them, and what those require or hide."""
