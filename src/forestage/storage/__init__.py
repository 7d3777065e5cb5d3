"""Buckets: URIs, listing, manifests, download and upload."""
