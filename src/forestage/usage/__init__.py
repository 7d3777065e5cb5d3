"""Samples, attempts and the run report."""
