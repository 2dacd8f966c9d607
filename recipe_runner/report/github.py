"""GitHub Actions: annotations on recipe lines, as workflow commands."""

from collections.abc import Iterator

from recipe_runner.errors import printable
from recipe_runner.report import wording
from recipe_runner.report.model import Failure, Report


def annotations(report: Report) -> Iterator[str]:
    if report.error:
        yield failure_annotation(report.error, report.title)
    for gate, row in zip(report.gates, wording.gate_rows(report), strict=True):
        if gate.status != "pass":
            message = f"{row.figure} is {row.value} ({row.limit}): {row.reason}"
            yield _command("error", message, f"{report.title}: {row.status}", gate.file, gate.line)
    for warning in report.warnings:
        yield _command("warning", warning, report.title)


def failure_annotation(failure: Failure, title: str) -> str:
    message = f"{failure.key}: {failure.cause}" if failure.key else failure.cause
    return _command("error", f"{message}\n{failure.hint}", title, failure.file, failure.line)


def _command(
    level: str, message: str, title: str, file: str | None = None, line: int | None = None
) -> str:
    fields = {"file": file, "line": line, "title": title} if line else {"title": title}
    properties = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in fields.items()
    )
    return f"::{level} {properties}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")
