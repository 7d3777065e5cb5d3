"""What a transfer did."""

from dataclasses import dataclass, field


@dataclass
class FetchStats:
    files: int = 0
    bytes: int = 0
    fetched_files: int = 0
    fetched_bytes: int = 0
    requests: int = 0
    seconds: float = 0.0


@dataclass
class UploadStats:
    files: int = 0
    bytes: int = 0
    uploaded_files: int = 0
    uploaded_bytes: int = 0
    requests: int = 0
    seconds: float = 0.0
    skipped: dict[str, str] = field(default_factory=dict)
