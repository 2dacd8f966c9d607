"""The last release of each plan, verified before any limit relies on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from securesystemslib.signer import Key

from recipe_runner.errors import InputError, VerificationError
from recipe_runner.recipe.loader import Plan
from recipe_runner.release.archive import file_digest
from recipe_runner.release.verify import verify
from recipe_runner.report.model import Report


@dataclass(frozen=True)
class Baseline:
    report: Report
    digest: str


def match(
    bundles: Sequence[Path], trusted: Sequence[Key], plans: Sequence[Plan]
) -> dict[str, Baseline]:
    """Baselines by the title of their plan. A variant without its own takes its target's."""
    exact: dict[str, Baseline] = {}
    for bundle in bundles:
        baseline = Baseline(_verified_report(bundle, trusted), file_digest(bundle))
        title = baseline.report.title
        if not any(_same_product(plan, baseline.report) for plan in plans):
            cause = f"the baseline {bundle} is {title}, which this run does not build"
            raise InputError(cause, "Give the last bundle of the same name and target.")
        if exact.setdefault(title, baseline) is not baseline:
            raise InputError(f"two baselines are {title}", "Give one for each name and target.")
    chosen = {}
    for plan in plans:
        alike = [baseline for baseline in exact.values() if _same_product(plan, baseline.report)]
        if plan.title in exact or len(alike) == 1:
            chosen[plan.title] = exact.get(plan.title, alike[0])
    return chosen


def _verified_report(bundle: Path, trusted: Sequence[Key]) -> Report:
    try:
        return verify(bundle, trusted).report
    except VerificationError as error:
        hint = "If another key signed the last release, give it with --baseline-key."
        raise VerificationError(
            f"the baseline does not verify: {error.cause}", hint, place=error.place
        ) from None


def _same_product(plan: Plan, report: Report) -> bool:
    return (plan.recipe.name, plan.target.name) == (report.name, report.target)
