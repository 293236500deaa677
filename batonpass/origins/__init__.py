"""Where a call's targets came from. Every function here is pure."""
