"""The exercises' checks. Each tests properties, on inputs of its own, and names the mistake."""

from slant.course.checks import causes, changing, measuring

__all__ = ["causes", "changing", "measuring"]
