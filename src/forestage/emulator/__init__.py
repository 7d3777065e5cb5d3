"""An in-memory GCS JSON API that pages, pins generations, checks preconditions and fails on request."""

from forestage.emulator.faults import Faults
from forestage.emulator.messages import Call
from forestage.emulator.server import Emulator

__all__ = ["Call", "Emulator", "Faults"]
