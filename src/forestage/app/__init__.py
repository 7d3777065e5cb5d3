"""The ksonnet workflow: an app of components, rendered for and applied to environments."""
