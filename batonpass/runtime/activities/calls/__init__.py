"""A Task's or a tool's call. `path` has its steps, which are the same for every kind of callee."""
