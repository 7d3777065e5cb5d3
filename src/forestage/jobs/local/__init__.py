"""Runs a rendered manifest as processes on this machine, in place of an operator and kubelets."""
