"""The sidecar that feeds a trainer and saves what it writes."""
