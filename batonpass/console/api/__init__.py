"""The HTTP API: a thin layer over `Client`, under the same access rule as the pages."""
