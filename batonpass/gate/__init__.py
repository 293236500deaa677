"""The gate, which learns from people's decisions which outputs need a review.

docs/architecture.md describes the method.
"""
