"""Starting, following and steering runs from other programs."""

from batonpass.client.api import Client

__all__ = ["Client"]
