"""Temporal and Chroma: running them on this computer, finding them, and connecting to them."""
