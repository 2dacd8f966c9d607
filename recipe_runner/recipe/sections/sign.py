"""How the bundle is signed."""

from typing import Literal

from recipe_runner.recipe.base import RecipePath, Section


class Sign(Section):
    shorthand = "key"

    key: str | None = None
    """The private key: a file, `env:VARIABLE`, or a KMS or PKCS#11 URI. `--key` overrides it."""
    public_key: RecipePath | None = None
    """The public half of a key that is given as a URI."""
    development_key: Literal["allow", "forbid"] = "allow"
    """With `forbid`, a run without a release key is refused before it starts."""
