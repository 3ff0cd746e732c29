"""The exercises' checks. Each tests properties, on inputs of its own, and names the mistake.

Each varies every argument, so that an answer with a constant in the place of one fails.
"""
