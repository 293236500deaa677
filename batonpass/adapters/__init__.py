"""Adapters that share the user model with agents of other frameworks.

Each module needs its own framework installed, and imports no other.
"""

from batonpass.adapters.common import UserMemory

__all__ = ["UserMemory"]
