"""What the notebooks stand on: profiles, claims, records, and the runner."""

from slant.study.conclusion import conclude
from slant.study.setting import Study
from slant.study.widgets import try_it

__all__ = ["Study", "conclude", "try_it"]
