"""The course: the exercises' checks, the handouts, grading, and the lab."""

from slant.course import checks as checks  # importing them fills the register
from slant.course.checking import check

__all__ = ["check"]
