"""Errors as the user sees them."""

import sys

from recipe_runner.errors import RunnerError, printable


def complain(error: RunnerError) -> None:
    sys.stdout.flush()
    for problem in error.all():
        print(f"error: {printable(problem)}".replace("\n", "\n  "), file=sys.stderr)
        if problem.hint:
            print(f"  hint: {printable(problem.hint)}".replace("\n", "\n  "), file=sys.stderr)
