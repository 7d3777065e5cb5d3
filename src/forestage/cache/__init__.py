"""A node's copies of datasets: locking, reuse and eviction."""
