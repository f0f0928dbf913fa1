"""What happens to a case of any family: asking, comparing, shrinking and tracing faults."""
