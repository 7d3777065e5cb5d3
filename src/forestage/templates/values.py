"""Gives a value the type that its parameter declares."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from forestage.errors import ForestageError, unknown_name
from forestage.templates.names import DNS_LABEL, LONGEST_JOB_NAME, job_name
from forestage.templates.paramfile import Unquoted, read_value
from forestage.units import parse_duration, parse_size

_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_BOOLEANS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)
_LARGEST_COUNT = 100_000
_MAX_DEPTH = 64


class Code(str):
    """Jsonnet text that is to be evaluated, where any other string is data."""


def coerce(type_name: str, value: Any) -> Any:
    if "|" not in type_name:
        return TYPES[type_name](value)
    choices = {choice.lower(): choice for choice in type_name.split("|")}
    text = _string(value).strip()
    if text.lower() not in choices:
        raise ForestageError(unknown_name("value", text, choices.values()))
    return choices[text.lower()]


def _string(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if value is None or isinstance(value, Mapping | list | tuple):
        raise ForestageError(
            f"expected text, not {'null' if value is None else repr(value)}. Put it in quotes."
        )
    text = str(value)
    if re.search("[\0\ud800-\udfff]", text):
        raise ForestageError(f"{text!r} holds a NUL or bytes that are not UTF-8.")
    return text


def _number(value: Any) -> int | float:
    text = _string(value).strip()
    if not _NUMBER.fullmatch(text):
        raise ForestageError(f"expected a number, not {text!r}.")
    number = Decimal(text)
    return int(number) if number == number.to_integral_value() else float(number)


def _count(value: Any) -> int:
    number = _number(value)
    if not isinstance(number, int) or not 0 <= number <= _LARGEST_COUNT:
        raise ForestageError(f"expected a whole number from 0 to {_LARGEST_COUNT:,}, not {value}.")
    return number


def _number_or_string(value: Any) -> int | float | str:
    text = _string(value)
    return _number(text) if _NUMBER.fullmatch(text) and str(_number(text)) == text else text


def _boolean(value: Any) -> bool:
    text = _string(value).strip().lower()
    if text not in _BOOLEANS:
        raise ForestageError(f"expected true or false, not {text!r}.")
    return _BOOLEANS[text]


def _name(value: Any) -> str:
    text = _string(value).strip()
    return text if len(text) <= LONGEST_JOB_NAME and DNS_LABEL.fullmatch(text) else job_name(text)


def _size(value: Any) -> str:
    """As Kubernetes spells it: 16GB is 16G, and `16 gi` is 16Gi."""
    text = _string(value).strip()
    size = parse_size(text)
    unit = text.lstrip("0123456789. ").lower().removesuffix("b").capitalize()
    if not unit:
        return str(size)
    return f"{Decimal(size) / parse_size(f'1{unit}'):.4f}".rstrip("0").rstrip(".") + {"K": "k"}.get(
        unit, unit
    )


def _duration(value: Any) -> str:
    text = _string(value).strip()
    seconds = parse_duration(text)
    return text if re.fullmatch(r"[1-9][0-9]*[smhd]", text) else f"{_string(round(seconds, 3))}s"


def _cpu(value: Any) -> str:
    text = _string(value).strip()
    if re.fullmatch(r"[0-9]+m", text):
        return text
    if not _NUMBER.fullmatch(text) or text.startswith("-"):
        raise ForestageError(f"{text!r} is not a number of cores. Write it like 4, 0.5 or 500m.")
    return f"{Decimal(text):f}"


def _plain(value: Any, depth: int = 0) -> Any:
    """JSON data, where nothing declares the types. Whole floats are KFP's way of passing integers."""
    if depth > _MAX_DEPTH:
        raise ForestageError(f"it is nested more than {_MAX_DEPTH} levels deep.")
    if isinstance(value, Unquoted):
        value = value.meaning
    if isinstance(value, Mapping):
        return {_string(key): _plain(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, depth + 1) for inner in value]
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ForestageError(f"{value} is not a number that JSON can hold.")
        return int(value) if value.is_integer() else value
    return value if value is None or isinstance(value, int) else _string(value)


def _list(value: Any, split: Callable[[str], list[str]]) -> list[Any]:
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = read_value(value, "the list")
    elif not isinstance(value, Mapping | list | tuple):
        try:
            value = split(_string(value))
        except ValueError as error:
            raise ForestageError(f"cannot split {value!r} into words: {error}.") from None
    if not isinstance(value, list | tuple):
        raise ForestageError(f"expected a list, such as [a, b], not {value!r}.")
    return list(value)


def _mapping(value: Any) -> Mapping[str, Any]:
    parsed = read_value(value, "the object") if isinstance(value, str) else value
    if not isinstance(parsed, Mapping):
        raise ForestageError('expected names and values, such as {"NAME": "value"}.')
    return parsed


def _map(value: Any) -> dict[str, str]:
    return {_string(key): "" if text is None else _string(text) for key, text in _mapping(value).items()}


TYPES: dict[str, Callable[[Any], Any]] = {
    # ksonnet's. It split an array at commas.
    "string": _string,
    "number": _number,
    "numberOrString": _number_or_string,
    "object": lambda value: _plain(_mapping(value)),
    "array": lambda value: _plain(_list(value, lambda text: text.split(","))),
    # forestage's
    "boolean": _boolean,
    "count": _count,
    "cpu": _cpu,
    "duration": _duration,
    "jsonnet": lambda value: Code(_string(value)) if isinstance(value, str) else _plain(_mapping(value)),
    "map": _map,
    "name": _name,
    "size": _size,
    "strings": lambda value: [_string(word) for word in _list(value, shlex.split)],
}
