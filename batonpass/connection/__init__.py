"""Finding Temporal and Chroma, and connecting to them."""
