"""The user model: observations, the beliefs that follow from them, and what those require or hide."""
