"""A slow, obvious forest that imports nothing from the product, and random problems to compare the two on."""
