"""Read a recipe file into one plan for each of its targets and variants."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from recipe_runner.errors import InputError, Place, RunnerError
from recipe_runner.recipe import document
from recipe_runner.recipe.base import Section
from recipe_runner.recipe.document import Node
from recipe_runner.recipe.overlay import assignment, overlay
from recipe_runner.recipe.schema import Name, Recipe, TargetChoice
from recipe_runner.recipe.target import Target
from recipe_runner.recipe.targets import find_target
from recipe_runner.recipe.validation import locate, validate
from recipe_runner.recipe.values import text_of

LOADER_KEYS = ("extends", "variants")
MAX_EXTENDS = 16
MAX_PLANS = 256


@dataclass(frozen=True)
class Plan:
    """A recipe for one target and variant."""

    recipe: Recipe
    target: Target
    variant: str | None
    document: Node

    @property
    def folder_name(self) -> str:
        return f"{self.target.name}+{self.variant}" if self.variant else self.target.name

    @property
    def title(self) -> str:
        return f"{self.recipe.name}/{self.folder_name}"

    def place_of(self, key: str) -> Place:
        parts = key.split(".", 1) if key.startswith("accept.recall.") else key.split(".")
        return locate(self.document, parts)[0]

    def located(self, error: RunnerError) -> RunnerError:
        """The error at its key's line: a copy, since runs that share a step share its error."""
        if error.place or not error.key:
            return error
        return type(error)(error.cause, error.hint, key=error.key, place=self.place_of(error.key))


@dataclass(frozen=True)
class LoadedRecipe:
    path: Path
    plans: Sequence[Plan]


class _Variant(Section):
    name: Name


def load(path: Path, overrides: Sequence[str] = ()) -> LoadedRecipe:
    root = _read_extended(path, ())
    changes = [assignment(text, root.folder) for text in overrides]
    # A change to `target` or `variants` decides what the plans are; any other wins within each.
    structural = [c for c in changes if _mapping(c).keys() & {"target", "variants"}]
    for change in structural:
        root = overlay(root, change)
    plans: dict[str, Plan] = {}
    for for_target in _per_target(root):
        for variant, node in _per_variant(for_target):
            for change in changes:
                node = node if change in structural else overlay(node, change)  # noqa: PLW2901
            _add(plans, _plan(replace(node, place=root.place, folder=root.folder), variant))
    return LoadedRecipe(path, list(plans.values()))


def _add(plans: dict[str, Plan], plan: Plan) -> None:
    place = plan.place_of("target")
    if plans.setdefault(plan.title.casefold(), plan) is not plan:
        hint = "List a target once, and tell its builds apart as `variants` with different names."
        raise InputError(f"{plan.folder_name} is listed twice", hint, place=place)
    if len(plans) > MAX_PLANS:
        cause = f"targets times variants pass the limit of {MAX_PLANS}"
        raise InputError(cause, "Split the recipe.", place=place)


def _plan(node: Node, variant: str | None) -> Plan:
    recipe = validate(node, Recipe, LOADER_KEYS)
    choice = _mapping(node)["target"]
    folder = choice.value["name"].folder if isinstance(choice.value, dict) else choice.folder
    try:
        return Plan(recipe, find_target(recipe.target.name, folder), variant, node)
    except InputError as error:
        error.place = error.place or choice.place
        raise


def _mapping(node: Node, what: str = "a recipe") -> dict[str, Node]:
    if not isinstance(node.value, dict):
        found = "it is empty" if node.is_null else "it has none"
        hint = "A recipe needs at least `name: ...`, `model: ...` and `target: ...`."
        raise InputError(f"{what} is made of keys and values, but {found}", hint, place=node.place)
    return dict(node.value)


def _read_extended(path: Path, chain: tuple[Path, ...], named_at: Place | None = None) -> Node:
    node = document.read(path, named_at)
    if path.resolve() in chain or len(chain) > MAX_EXTENDS:
        cause = f"`extends` goes round in a circle, or past {MAX_EXTENDS} files, at {path}"
        raise InputError(cause, "Remove one `extends`.", place=named_at)
    entries = _mapping(node)
    parent = entries.pop("extends", None)
    node = replace(node, value=entries)
    if parent is None:
        return node
    parent_path = path.parent / text_of(parent).replace("\\", "/")
    return overlay(_read_extended(parent_path, (*chain, path.resolve()), parent.place), node)


def _per_target(root: Node) -> Iterator[Node]:
    shared = _mapping(root)
    targets = shared.pop("target", None)
    if targets is None:
        yield root
        return
    if not targets.value:
        hint = "Name one; `recipe-runner targets` lists them."
        raise InputError("no target is named", hint, key="target", place=targets.place)
    for entry in targets.value if isinstance(targets.value, list) else [targets]:
        fields = entry.value if isinstance(entry.value, dict) else {"name": entry}
        sections = {
            key: value
            for key, value in fields.items()
            if key not in TargetChoice.model_fields and key in (*Recipe.model_fields, "variants")
        }
        choice = replace(entry, value={k: v for k, v in fields.items() if k not in sections})
        own = replace(root, value={**sections, "target": choice})
        yield overlay(replace(root, value=shared), own)


def _per_variant(root: Node) -> Iterator[tuple[str | None, Node]]:
    shared = _mapping(root)
    variants = shared.pop("variants", None)
    root = replace(root, value=shared)
    if variants is None or variants.is_null:
        yield None, root
        return
    if not isinstance(variants.value, list) or not variants.value:
        hint = "Write `variants: [{name: fast}, {name: small, build: {optimize: ram}}]`."
        raise InputError("expected a list of variants", hint, key="variants", place=variants.place)
    for entry in variants.value:
        changes = dict(entry.value) if isinstance(entry.value, dict) else {"name": entry}
        naming = {"name": changes.pop("name")} if "name" in changes else {}
        name = validate(replace(entry, value=naming), _Variant).name
        yield name, overlay(root, replace(entry, value=changes))
