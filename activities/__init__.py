"""The activities that the pipelines call, by subject."""
