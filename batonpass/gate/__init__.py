"""The gate that learns from people's decisions which outputs need them. docs/gate.md has the
method.
"""
