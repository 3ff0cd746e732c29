"""Circuits: which edges carry a behaviour, and whether two behaviours share them."""
