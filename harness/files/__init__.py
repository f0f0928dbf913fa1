"""The files that users keep: cases, suites and baselines."""
