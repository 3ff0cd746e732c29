"""The benchmarks: where their data come from, how they are read, and how they are scored."""
