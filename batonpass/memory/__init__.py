"""What a pipeline remembers between runs, and what each agent is shown of it."""
