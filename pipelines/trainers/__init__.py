"""Example trainers. Each is one script that needs nothing from forestage, so it can be copied as a start."""
