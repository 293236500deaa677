"""The gate, which learns from people's decisions which outputs need a review.

gate.md in the docs describes the method.
"""
