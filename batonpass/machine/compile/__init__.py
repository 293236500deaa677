"""From a user's definition to a plan, with the checks on it."""
