"""Names that Kubernetes and the operators accept."""

import hashlib
import json
import re

DNS_LABEL = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")
# The operators add up to 23 characters for pods and services, which may have 63.
LONGEST_JOB_NAME = 40
_LONGEST_STEM = 36
_HASH_LENGTH = 8


def job_name(text: str, *distinguishers: object) -> str:
    """A valid name like `text`, with room for `-<attempt>`. It ends in a hash unless it is `text` itself."""
    if not distinguishers and len(text) <= _LONGEST_STEM and DNS_LABEL.fullmatch(text):
        return text
    identity = json.dumps([text, *map(str, distinguishers)])
    digest = hashlib.sha256(identity.encode()).hexdigest()[:_HASH_LENGTH]
    words = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if not words[:1].isalpha():
        words = f"job-{words}"
    return f"{words[: _LONGEST_STEM - _HASH_LENGTH - 1].rstrip('-')}-{digest}"
