"""Prototypes, parameters, environments, rendering and validation."""
