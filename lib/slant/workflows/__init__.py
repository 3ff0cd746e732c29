"""Whole jobs, in which a method meets a benchmark."""
