"""Who is acting, for the record of who did what."""

import getpass
from contextvars import ContextVar

ACTOR = ContextVar("batonpass_actor", default="a program")
"""The console, the API and the command line set it as a request begins."""


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "somebody"
