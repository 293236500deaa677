"""The activities that ask a model: an agent's turn, learning about the user, and judging."""
