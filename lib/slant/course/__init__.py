"""The course: the exercises' checks, the handouts, grading, and the lab."""

from slant.course.exercises import check

__all__ = ["check"]
