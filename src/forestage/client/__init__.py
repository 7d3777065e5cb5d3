"""Launching and following ready pipelines from a notebook or a script."""

from forestage.client.client import Client
from forestage.client.run import Run

__all__ = ["Client", "Run"]
