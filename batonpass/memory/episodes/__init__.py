"""Episodic memory: what each finished run leaves behind."""
