"""What every call to a model or an outside service goes through: limits, breakers and HTTP."""
