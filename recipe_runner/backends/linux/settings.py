"""What the controller tells the workers that build and run Linux payloads."""

from pydantic import BaseModel, Field

from recipe_runner.backends.delegation.costs import Costs
from recipe_runner.devices.linux.manifest import Cores, Identity, Manifest
from recipe_runner.recipe.sections.delegate import Delegate

PAYLOAD = "payload"


class Board(Costs):
    """The `hardware` of a Linux target.yaml."""

    identity: Identity = Field(default_factory=Identity)
    cores: Cores = Field(default_factory=Cores)


class Packing(BaseModel):
    manifest: Manifest
    """Complete but for what only the build can know."""
    delegate: Delegate
    costs: Costs
    basis: str
    """What the costs stand for."""
