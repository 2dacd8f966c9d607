"""How the bundle is signed."""

from typing import Literal

from pydantic import field_validator

from recipe_runner.recipe.base import RecipePath, Section
from recipe_runner.recipe.units import problem


class Sign(Section):
    shorthand = "key"

    key: str | None = None
    """The private key: a file, `env:VARIABLE`, or a KMS or PKCS#11 URI. `--key` overrides it."""
    public_key: RecipePath | None = None
    """The public half of a key that is given as a URI."""
    development_key: Literal["allow", "forbid"] = "allow"
    """With `forbid`, a run without a release key is refused before it starts."""

    @field_validator("key")
    @classmethod
    def _is_not_blank(cls, key: str | None) -> str:
        """A template that fills in an unset secret leaves `key:`, which must not mean no key."""
        if key is None:
            raise problem("the key is named, but its name is empty", "Name one, or remove `key`.")
        return key
