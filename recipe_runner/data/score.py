"""The worker that records every accuracy figure."""

import math
from collections.abc import Sequence

from recipe_runner.arrays import Arrays
from recipe_runner.data.comparison import Comparison, compare
from recipe_runner.data.intervals import bootstrap, wilson
from recipe_runner.data.records import Origin, Scores, ScoreSettings, truth_answers, truth_labels
from recipe_runner.data.tasks.base import Estimate, Scorer, is_batch
from recipe_runner.data.tasks.choice import scorer_for
from recipe_runner.data.tasks.classification import Classification
from recipe_runner.job import Job
from recipe_runner.recipe.sections.task import Task


def score(job: Job) -> Scores:
    settings, truth = job.settings(ScoreSettings), job.inputs.get("truth")
    labels = truth_labels(truth) if truth else ()
    task, labelled = settings.task, truth is not None
    if task is None:
        task, labelled = _implied_task(job, labels)
    scorer = scorer_for(job, task, labels if labelled else ()) if task else None
    comparison = compare(job, scorer, settings.milestones, labelled=labelled)
    _record_closeness(job, settings, scorer, comparison)
    if not labelled or not scorer:
        if not settings.seeded:
            job.warn(
                "The evaluation set has no labels that fit a task, so the artifact is only "
                "compared with the source model. For accuracy, set task, and give the set class "
                "folders, annotations, or a manifest whose labels columns.label names."
            )
        return Scores(changes=comparison.changes)
    _record_accuracy(job, settings, scorer, comparison)
    values = [scorer.value(marks) for marks in comparison.marks[2:]]
    return Scores(milestones=[v for v in values if math.isfinite(v)], changes=comparison.changes)


def _implied_task(job: Job, labels: Sequence[str]) -> tuple[Task | None, bool]:
    """A model has a top class if it gives a row of scores. Says too whether the labels fit it."""
    outputs = Arrays(job.inputs["source"])[0]
    given = next(iter(Arrays(job.inputs["samples"])[0].values()))
    rows = [
        name
        for name, value in outputs.items()
        if value.squeeze().ndim == 1 and value.size and not is_batch(given, value)
    ]
    if not rows:
        return None, False
    classes, truth = outputs[rows[0]].size, job.inputs.get("truth")
    fits = len(labels) == classes if labels else truth and max(truth_answers(truth)) < classes
    return Task(type="classification", output=rows[0]), bool(fits) and len(rows) == 1


def _record(job: Job, name: str, estimate: Estimate, origin: Origin, over: str) -> None:
    if math.isfinite(estimate.value):
        method = f"{estimate.what}, on {estimate.samples} {over}. {origin.method}".strip()
        job.record(
            name, estimate.value, origin.evidence, method, estimate.interval, estimate.samples
        )


def _record_closeness(
    job: Job, settings: ScoreSettings, scorer: Scorer | None, comparison: Comparison
) -> None:
    over = "seeded inputs" if settings.seeded else "evaluation samples"
    if similarity := comparison.similarity:
        interval = bootstrap(similarity, len(similarity), (-1, 1))
        what = "Cosine with the source model's outputs"
        estimate = Estimate(similarity.value, interval, len(similarity), what)
        _record(job, "similarity", estimate, settings.artifact, over)
    if scorer and comparison.agreements:
        total, count = sum(comparison.agreements), len(comparison.agreements)
        what = f"Agreement with {scorer.agreement_name}"
        estimate = Estimate(total / count, wilson(total, count), count, what)
        _record(job, "agreement", estimate, settings.artifact, over)


def _record_accuracy(
    job: Job, settings: ScoreSettings, scorer: Scorer, comparison: Comparison
) -> None:
    source, artifact = comparison.marks[:2]
    count, name, over = len(source), scorer.metric_name, "evaluation samples"
    before, after = scorer.value(source), scorer.value(artifact)
    for figure, estimate in scorer.other_figures(artifact).items():
        _record(job, figure, estimate, settings.artifact, over)
    if not math.isfinite(before):
        job.warn(f"The {name} has no value, since the evaluation set's labels are all alike.")
        return
    own = Estimate(before, scorer.interval(source), count, f"The source model's {name}")
    _record(job, "source_accuracy", own, settings.source, over)
    accuracy = Estimate(after, scorer.interval(artifact), count, f"The {name}")
    _record(job, "accuracy", accuracy, settings.artifact, over)
    # Rounded, so that losing 1 sample in 100 meets a limit of 1%.
    lost, interval = round(before - after, 12), scorer.drop_interval(source, artifact)
    drop = Estimate(lost, interval, count, f"The source model's {name} less the artifact's")
    _record(job, "accuracy_drop", drop, settings.artifact, over)
    if isinstance(scorer, Classification):
        job.details.confusion = scorer.confusion(artifact)
    if diagnosis := scorer.diagnose(source):
        job.warn(f"{diagnosis.cause} {diagnosis.remedy}")
        job.details.diagnoses.append(diagnosis)
