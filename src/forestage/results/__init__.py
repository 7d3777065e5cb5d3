"""A run's folder in the bucket: syncs, receipts and the published result."""
