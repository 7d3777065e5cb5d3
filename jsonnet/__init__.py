"""The Jsonnet prototypes, library and clouds, shipped as package data."""
