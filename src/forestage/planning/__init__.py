"""The machine, disk and price catalogue, and plans made from it."""
