"""The plan step."""

from pathlib import Path
from typing import Any

from forestage.planning.plan import make_plan
from forestage.progress import log
from forestage.steps.runtime import running_step


def plan(inputs: dict[str, Any]) -> None:
    with running_step():
        artifact = inputs.pop("summary")
        text = make_plan(**inputs).to_markdown()
        log.info(text)
        Path(artifact.path).write_text(text, "utf-8")
