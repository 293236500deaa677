"""The user model for agents in other frameworks.

Each module needs its framework, and none imports another's.
"""

from batonpass.adapters.common import UserMemory

__all__ = ["UserMemory"]
