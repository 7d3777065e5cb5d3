"""Prefetch datasets from GCS onto local SSD, train on Kubeflow, and stage the results back."""
