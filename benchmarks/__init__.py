"""Races forestage against other tools. docs/benchmarks.md describes the method."""
