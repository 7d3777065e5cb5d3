"""Running a rendered job to its end, on Kubernetes or on this machine."""
