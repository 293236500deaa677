"""Semantic memory: texts and documents, their index, and ranking."""
