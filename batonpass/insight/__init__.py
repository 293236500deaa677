"""Reports on a pipeline as a whole: who may know what, and how much of it survives."""
