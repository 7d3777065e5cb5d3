"""The price list: prices.toml, with a user's own lines over it."""

import math
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError, unknown_name

Prices = dict[str, Any]
_LARGEST_FILE = 1024**2


def list_prices() -> str:
    return files("forestage.planning").joinpath("prices.toml").read_text("utf-8")


def load_prices(own: Path | str | None = None) -> Prices:
    prices = tomllib.loads(list_prices())
    prices["origin"] = f"list prices of {prices['as_of']} for {prices['region']}"
    if own:
        changes = _read(Path(own).expanduser())
        for key in ("format", "version"):
            if changes.get(key, prices[key]) != prices[key]:
                raise ForestageError(f"{own} has {key} {changes[key]!r}; this release reads {prices[key]!r}.")
        # The list's date and sources go on describing the list, not the user's lines.
        about = {key: changes.pop(key, None) for key in ("format", "version", "as_of", "region", "sources")}
        _overlay(prices, changes, own, "")
        if not prices["hours_per_month"]:
            raise ForestageError(f"{own}: hours_per_month cannot be 0.")
        dated = ", ".join(str(about[key]) for key in ("as_of", "region") if about[key])
        prices["origin"] = f"{own}{f' ({dated})' if dated else ''}, and for the rest {prices['origin']}"
    return prices


def _read(path: Path) -> Prices:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ForestageError(f"{path} is over 1 MiB, too large for a price file.")
        return tomllib.loads(data.decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ForestageError(
            f"Cannot read the prices in {path}: {error}. They are TOML in UTF-8, as `forestage plan "
            "--show-prices` prints them."
        ) from None


def _overlay(prices: Prices, changes: Prices, where: Path | str, prefix: str) -> None:
    for key, value in changes.items():
        name = prefix + key
        if not isinstance(prices.get(key), dict | int | float):
            raise ForestageError(f"{where}: {unknown_name('price', name, [prefix + k for k in prices])}")
        if isinstance(prices[key], dict):
            if not isinstance(value, dict):
                raise ForestageError(f"{where}: {name} has parts. Set {name}.{next(iter(prices[key]))}.")
            _overlay(prices[key], value, where, f"{name}.")
        elif type(value) in (int, float) and 0 <= value < math.inf:
            prices[key] = value
        else:
            raise ForestageError(f"{where}: {name} must be a number such as 0.08, not {value!r}.")
