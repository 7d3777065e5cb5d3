"""`forestage plan`."""

import json
from typing import Any

import click

from forestage.errors import ForestageError

_PARTS = ["gcloud", "terraform", "cluster-toolkit", "storage-class"]


@click.command("plan")
@click.option("--machine-type", metavar="NAME", help="A Compute Engine machine type, such as g2-standard-8.")
@click.option("--gpu-type", metavar="NAME", help="Such as l4 or h100. Alone, picks the smallest machine.")
@click.option("--gpus", type=int, help="GPUs on each node.")
@click.option("--nodes", type=int, help="Nodes in the pool.  [default: 1]")
@click.option("--dataset-size", metavar="SIZE", help="Such as 500GB or 2TiB.")
@click.option("--files", type=int, help="Files in the dataset.  [default: one for each MiB]")
@click.option("--source", metavar="URI", help="A gs:// dataset or manifest, listed for its size and files.")
@click.option("--shard", is_flag=True, help="Each node holds only its share of the dataset.")
@click.option("--output-size", metavar="SIZE", help="Room for each node's outputs.  [default: 5Gi]")
@click.option("--hours", type=float, help="How long the nodes run.  [default: 1]")
@click.option("--disk-tier", metavar="TIER", help="low, medium, high, ultra or best.  [default: medium]")
@click.option("--disk-type", metavar="TYPE", help="The boot disk's type, in place of the tier's.")
@click.option("--boot-disk-size", metavar="SIZE", help="A bare number is GiB.  [default: 100]")
@click.option("--data-disk-type", metavar="TYPE", help="Put the data on a disk of this type, not on SSD.")
@click.option("--ssd", metavar="MODE", help="ephemeral, raw-block or none.  [default: ephemeral]")
@click.option(
    "--bucket-location",
    metavar="WHERE",
    help="same-region, multi-region, other-region or other-continent.  [default: same-region]",
)
@click.option("--bucket-class", metavar="CLASS", help="standard, nearline, coldline or archive.")
@click.option("--download-speed", type=float, help="MiB/s from the bucket to one node.  [default: 1000]")
@click.option("--node-price", type=float, help="Dollars an hour for one node, to count the nodes too.")
@click.option("--prices", metavar="FILE", envvar="FORESTAGE_PRICES", help="Your own prices, over the list's.")
@click.option("--show-prices", is_flag=True, help="Print the price list and exit.")
@click.option("--print", "part", type=click.Choice(_PARTS), help="Print only this, ready to paste or pipe.")
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
def plan_command(show_prices: bool, part: str | None, as_json: bool, **options: Any) -> None:
    """Show the disks, local SSDs and cost of a run on GKE, and how to create its node pool."""
    from forestage.planning.plan import make_plan
    from forestage.planning.prices import list_prices
    from forestage.progress import log

    if show_prices:
        click.echo(list_prices(), nl=False)
        return
    if part and as_json:
        raise ForestageError("Give --print or --json, not both. The JSON has every snippet under `snippets`.")
    plan = make_plan(**{name: value for name, value in options.items() if value is not None})
    if part:
        for note in plan.layout.notes:
            log.info(note)
        click.echo(plan.snippets[part.replace("-", "_")], nl=False)
    elif as_json:
        click.echo(json.dumps(plan.to_json(), indent=2))
    else:
        click.echo(plan.to_markdown(), nl=False)
