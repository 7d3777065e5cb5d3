"""A plan's JSON as Markdown that also reads well in a terminal."""

import json
from collections.abc import Sequence
from typing import Any

from forestage.units import format_duration, format_size

_SNIPPETS = {
    "gcloud": ("gcloud", "sh"),
    "terraform": ("Terraform", "hcl"),
    "cluster_toolkit": ("Cluster Toolkit", "yaml"),
    "storage_class": ("StorageClass for the data disk", "yaml"),
}


def to_markdown(plan: dict[str, Any]) -> str:
    machine, cost, prefetch = plan["machine"], plan["cost"], plan["prefetch"]
    gpus = f", each with {machine['gpus']:g} x {machine['gpu_type']}" if machine["gpus"] else ""
    parts = [
        f"# {plan['nodes']:,} x {machine['type']}{gpus}",
        f"## Disks of each node, tier {plan['disk_tier']}",
        _data_sentence(plan),
        _table(("disk", "type", "size", "provisioned", "read / write"), _disk_rows(plan)),
        _bullets(plan["notes"]),
        f"## Cost of {plan['hours']:,g} h: {cost['covers']}",
        _table(("item", "quantity", "an hour", "the run"), _cost_rows(cost)),
        f"In US dollars, by {cost['prices']}.",
    ]
    if prefetch:
        rows = [(b["name"], format_duration(b["seconds"]), b["assumption"]) for b in prefetch["bounds"]]
        parts += [
            f"## Prefetch: about {format_duration(prefetch['seconds'])}, bound by {prefetch['bound_by']}",
            _table(("bound", "time", "from"), rows),
        ]
    parts += ["## Not known", _bullets(plan["unknowns"]), "## What to paste"]
    for key, (title, language) in _SNIPPETS.items():
        if key != "storage_class" or plan["data_on"] == "data_disk":
            parts.append(f"### {title}\n\n```{language}\n{plan['snippets'][key]}```")
    params = "".join(f"{name}: {json.dumps(value)}\n" for name, value in plan["job_params"].items())
    parts.append(f"### Job parameters\n\n```yaml\n{params}```")
    return "\n\n".join(part for part in parts if part) + "\n"


def _data_sentence(plan: dict[str, Any]) -> str:
    where = "local SSD" if plan["data_on"] == "local_ssd" else "a data disk"
    what = "Data and output" if plan["dataset"] else "Outputs"
    return f"{what} need {format_size(plan['needed_bytes'])} on each node, and go on {where}."


def _disk_rows(plan: dict[str, Any]) -> list[Sequence[str]]:
    def speeds(disk: dict[str, Any]) -> str:
        return f"{disk['read_speed']:,} / {disk['write_speed']:,} MiB/s"

    def row(use: str, disk: dict[str, Any]) -> Sequence[str]:
        amounts = {"IOPS": disk["provisioned_iops"], "MiB/s": disk["provisioned_throughput"]}
        provisioned = ", ".join(f"{amount:,} {unit}" for unit, amount in amounts.items() if amount)
        return use, disk["type"], f"{disk['size_gib']:,} GiB", provisioned, speeds(disk)

    rows = [row("boot", plan["boot_disk"])]
    if ssd := plan["local_ssd"]:
        each, usable = ssd["size_gib"] // ssd["count"], format_size(ssd["usable_bytes"])
        size = f"{ssd['count']} x {each} GiB, {usable} usable"
        rows.append(("local SSD", ssd["mode"], size, "", speeds(ssd)))
    return [*rows, row("data" if plan["data_on"] == "data_disk" else "data (not needed)", plan["data_disk"])]


def _cost_rows(cost: dict[str, Any]) -> list[Sequence[str]]:
    def dollars(amount: float | None) -> str:
        return "" if amount is None else f"${amount:,.{4 if 0 < amount < 1 else 2}f}"

    lines: list[dict[str, Any]] = [*cost["lines"], cost | {"item": "total", "quantity": ""}]
    return [
        (line["item"], line["quantity"], dollars(line["per_hour"]), dollars(line["run"])) for line in lines
    ]


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
