"""Choose each plan's key before anything runs, so that a bad key costs no build."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from recipe_runner.errors import InputError, RunnerError
from recipe_runner.recipe.loader import Plan
from recipe_runner.release import keys
from recipe_runner.release.keys import SigningKey


def keys_for(plans: Sequence[Plan], spec: str | None, public: Path | None) -> dict[str, SigningKey]:
    """Keys by the title of their plan. `spec` and `public`, from the command line, win."""
    load = cache(keys.load_private)  # so that a passphrase is asked for once
    return {plan.title: _key_for(plan, spec, public, load) for plan in plans}


def _key_for(
    plan: Plan, spec: str | None, public: Path | None, load: Callable[..., SigningKey]
) -> SigningKey:
    sign, key = plan.recipe.sign, None
    if spec is not None:
        key = load(spec, Path(), public or sign.public_key)
    elif sign.key is not None:
        try:
            folder = Path(plan.place_of("sign.key").file).parent
            key = load(sign.key, folder, public or sign.public_key)
        except RunnerError as error:
            error.key = "sign.key"
            raise plan.located(error) from None
    if sign.development_key == "forbid" and (key is None or key.development):
        raise plan.located(
            InputError(
                "the recipe forbids the development key, and no other was given",
                f"Give a release key with --key. {keys.MAKE_ONE}",
                key="sign.development_key",
            )
        )
    return key or keys.development_key()
