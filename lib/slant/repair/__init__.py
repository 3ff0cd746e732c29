"""Edits that remove a stereotype, and how to save the model with one."""
