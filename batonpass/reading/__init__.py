"""Reading files as people really save them. Pure functions of a name and bytes."""
