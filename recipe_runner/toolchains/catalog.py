from dataclasses import dataclass

from recipe_runner.errors import ToolError


@dataclass(frozen=True)
class Toolchain:
    name: str
    digest: str


def find_toolchain(name: str) -> Toolchain:
    raise ToolError(f"the {name} toolchain has no lock")
