"""What the run's GPUs cost, and what its caches saved."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError
from forestage.planning.catalog import one_of
from forestage.planning.prices import load_prices


@dataclass(frozen=True)
class Pricing:
    gpu_hour: float | None = None
    """Dollars. The price list has no GPUs, so without this their cost is unknown."""
    bucket_location: str = "same-region"
    prices: Path | str | None = None
    """A file of your own lines over the price list."""

    def __post_init__(self) -> None:
        if self.gpu_hour is not None and not 0 <= self.gpu_hour < math.inf:
            raise ForestageError(
                f"The price of a GPU-hour must be dollars, such as 2.48, not {self.gpu_hour}."
            )


def estimate_costs(summary: Mapping[str, Any], pricing: Pricing) -> dict[str, Any]:
    """Savings are against each pod reading each of its files from the bucket once."""
    prices = load_prices(pricing.prices)
    location = one_of("bucket location", pricing.bucket_location, prices["bucket"])
    totals, data, bucket = summary["totals"], summary["data"], prices["bucket"][location]

    def gpu_cost(hours: float | None) -> float | None:
        return None if hours is None or pricing.gpu_hour is None else hours * pricing.gpu_hour

    saved = None
    if data["bytes_saved"] is not None:
        saved = (
            data["requests_saved"] / 1000 * bucket["class_b"] + data["bytes_saved"] / 2**30 * bucket["egress"]
        )
    return {
        "gpus": gpu_cost(totals["gpu_hours"]),
        "gpus_waiting_for_data": gpu_cost(totals["gpu_hours_waiting_for_data"]),
        "saved": saved,
        "basis": f"a {location} bucket, at {prices['origin']}",
    }
