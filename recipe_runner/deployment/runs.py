"""Run many plans at once on one engine. One failure does not stop the others."""

import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from recipe_runner.data import steps as data
from recipe_runner.errors import InputError, RunnerError, ToolError
from recipe_runner.recipe.loader import Plan
from recipe_runner.run import Artifact, Run
from recipe_runner.stages import pipeline
from recipe_runner.step import Engine


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass
class Outcome:
    plan: Plan
    run: Run
    started: str = field(default_factory=now)
    payload: dict[str, Path] = field(default_factory=dict)
    """Each file that ships, by its name within the payload."""
    irreproducible: dict[str, str] = field(default_factory=dict)
    error: RunnerError | None = None


def execute(
    plans: Sequence[Plan],
    engine: Engine,
    refusals: Mapping[str, RunnerError],
    stages: Callable[[Run], Artifact] = pipeline.run_stages,
) -> list[Outcome]:
    """A plan whose title is among the refusals runs no stage, and ends with that error."""
    outcomes = [
        Outcome(p, Run(p.recipe, p.target, p.title, engine), error=refusals.get(p.title))
        for p in plans
    ]
    # Daemons, so that Ctrl-C has only the engine to wait for.
    threads = [
        threading.Thread(target=_carry_out, args=(outcome, stages), daemon=True)
        for outcome in outcomes
        if outcome.error is None
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return outcomes


def _carry_out(outcome: Outcome, stages: Callable[[Run], Artifact]) -> None:
    plan = outcome.plan
    try:
        pipeline.check(plan.recipe, plan.target)
        artifact = stages(outcome.run)
        outcome.payload = _payload(artifact, plan)
        outcome.irreproducible = dict(artifact.irreproducible)
    except RunnerError as error:
        outcome.error = plan.located(error)
    except OSError as error:
        hint = "Check that the file can be read and that the disk has room."
        outcome.error = ToolError(str(error), hint)
    except Exception:
        cause = f"recipe-runner has a bug:\n{traceback.format_exc().rstrip()}"
        outcome.error = ToolError(cause, "Please report it, with the recipe.")


def _payload(artifact: Artifact, plan: Plan) -> dict[str, Path]:
    folder = artifact.payload
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    for name, path in data.shipped_files(plan.recipe).items():
        if files.setdefault(name, path) != path:
            raise InputError(f"the payload already has a {name}", "Rename yours.", key="task")
    return dict(sorted(files.items()))
