"""Where methods meet benchmarks: profiles, the experiments, their records and the runner."""

from slant.study.conclusion import conclude
from slant.study.setting import Study

__all__ = ["Study", "conclude"]
