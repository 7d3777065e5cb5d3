"""What differs from one cluster to the next. docs/testing.md describes each variable."""

import os

_REGISTRY = os.environ.get("FORESTAGE_TEST_REGISTRY", "localhost")
_TAG = os.environ.get("FORESTAGE_TEST_TAG", "test")

FORESTAGE_IMAGE = f"{_REGISTRY}/forestage:{_TAG}"
OPENMPI_IMAGE = f"{_REGISTRY}/forestage-openmpi:{_TAG}"
SHELL_IMAGE = f"{_REGISTRY}/forestage-shell:{_TAG}"
HOST = os.environ.get("FORESTAGE_TEST_HOST", "")
NODE_FOLDER = os.environ.get("FORESTAGE_TEST_NODE_FOLDER", "/mnt/local-ssd")
NO_SKIPS = bool(os.environ.get("FORESTAGE_TEST_NO_SKIPS"))
