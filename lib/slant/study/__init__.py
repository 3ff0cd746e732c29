"""Where methods meet benchmarks: profiles, the experiments, their records and the runner."""
