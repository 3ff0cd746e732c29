"""`make bench`: speed and memory, as ratios to the usual tools, measured in one run."""
