"""A transformer spelt out as plain functions of its weights, for the gradient methods."""
