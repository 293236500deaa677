"""Any model that Pydantic AI knows by name.

Importing these modules takes seconds, so it is done on demand.
"""
