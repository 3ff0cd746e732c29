"""Notebook 09 and `slant repair`: the repairs, their rivals, and the evidence on each."""
