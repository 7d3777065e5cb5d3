"""The storage failures that callers tell apart."""

from forestage.errors import ForestageError


class NotFound(ForestageError):
    """No such bucket, object or generation."""


class NoSuchBucket(NotFound):
    pass


class ObjectChanged(NotFound):
    """A pinned generation has been overwritten or deleted."""


class Conflict(ForestageError):
    """A precondition failed: somebody else wrote first."""


class AccessDenied(ForestageError):
    pass


class Retained(AccessDenied):
    """A retention policy or a hold keeps an object from being replaced or deleted, by anybody."""


class Unavailable(ForestageError):
    """Retries ran out. The same call may work later."""


class Corrupted(ForestageError):
    """The bytes never matched their checksum."""
