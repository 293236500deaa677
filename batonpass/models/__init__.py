"""Calls to language models: one small interface, with a hosted and a local implementation."""
