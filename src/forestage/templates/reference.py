"""Writes the parameter reference: `python -m forestage.templates.reference > docs/parameters.md`."""

from forestage.templates.prototypes import Param, list_prototypes

_JOBS = ("mpijob", "tfjob", "pytorchjob", "trainjob")
_INTRODUCTION = """\
# Parameters

This page is generated from the prototypes' headers by `python -m forestage.templates.reference`.
`forestage prototype describe NAME` prints the same for one prototype. An empty string counts as not set.

| Type | Written as |
|---|---|
| `string`, `name` | Text, kept as typed: `00`, `1.10` and `on` stay as they are |
| `count` | A whole number, 0 or more: `2`, `2.0` or `"2"` |
| `boolean` | `true` or `false`; also `yes`, `no`, `on`, `off`, `1`, `0` |
| `size` | `500MB` or `500M` (powers of 1000), `16GiB` or `16Gi` (powers of 1024), or bytes |
| `duration` | `90s`, `15m`, `1h30m`, `2d`, or seconds |
| `cpu` | `4`, `0.5` or `500m` |
| `strings` | A list, or text that is split into words as a shell would, with nothing expanded |
| `map` | Names and text values in YAML or JSON: `{NCCL_DEBUG: INFO}` |
| `array` | A list in YAML or JSON |
| `jsonnet` | An object, or Jsonnet text; see [mixins](templates.md#mixins) |
| `a`, `b` | One of these, in any case |
"""


def reference() -> str:
    prototypes = {prototype.name: prototype for prototype in list_prototypes()}
    jobs = [prototypes.pop(name) for name in _JOBS]
    common = {
        name: param
        for name, param in jobs[0].params.items()
        if all(job.params.get(name) == param for job in jobs)
    }
    sections = [_INTRODUCTION, f"## Every job\n\nThese belong to {_names(_JOBS)}.\n\n{_table(common)}"]
    for prototype in [*jobs, *prototypes.values()]:
        shared = [name for name, param in prototype.params.items() if common.get(name) == param]
        own = {name: param for name, param in prototype.params.items() if name not in shared}
        also = f" As for every job: {_names(shared)}." if shared and prototype not in jobs else ""
        sections.append(f"## {prototype.name}\n\n{prototype.description}{also}\n\n{_table(own)}")
    return "\n".join(sections)


def _names(names: list[str] | tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(params: dict[str, Param]) -> str:
    rows = ["| Name | Type | Default | Description |", "|---|---|---|---|"]
    for name, param in params.items():
        default = "required" if param.required else param.default_text and f"`{param.default_text}`"
        description = param.description.replace("|", r"\|").replace("<", r"\<").replace("$", r"\$")
        rows.append(f"| `{name}` | {_names(param.type.split('|'))} | {default} | {description} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
