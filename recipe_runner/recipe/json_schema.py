"""The JSON Schema of a recipe file as it is written, with shorthands, lists and overrides."""

from typing import Any

from recipe_runner.recipe.schema import Recipe

Schema = dict[str, Any]

EXTENDS = "Another recipe, relative to this one, whose settings this one starts from."
VARIANTS = "Builds to set side by side. Each has a `name`, and may override any section."
VARIABLE = {"type": "string", "pattern": r"\$\{"}


def for_editors() -> Schema:
    schema = Recipe.model_json_schema()
    definitions, sections = schema["$defs"], schema["properties"]
    overrides = {key: value for key, value in sections.items() if key not in ("name", "target")}
    variant = {
        "type": "object",
        "properties": {**overrides, "name": {"type": "string"}},
        "required": ["name"],
        "additionalProperties": False,
    }
    variants = {"type": "array", "items": {"anyOf": [{"type": "string"}, variant]}}
    sections["variants"] = variants | {"description": VARIANTS}
    sections["extends"] = {"type": "string", "description": EXTENDS}

    choice = definitions["TargetChoice"]
    choice["properties"] = {**overrides, "variants": variants, **choice["properties"]}
    one = {"$ref": sections["target"].pop("$ref")}
    sections["target"]["anyOf"] = [one, {"type": "array", "items": one, "minItems": 1}]
    for name, definition in definitions.items():
        definitions[name] = _as_written(definition)
    # A base may be partial and a child may lean on it, so only `check` can tell what is missing.
    del schema["required"]
    title = {"title": "recipe-runner recipe", "description": "One product's deployment."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, **title}


def _as_written(section: Schema) -> Schema:
    section.pop("required", None)
    fields = section.get("properties", {})
    for key, field in fields.items():
        described = {k: field.pop(k) for k in ("description", "default", "title") if k in field}
        fields[key] = {"anyOf": [field, VARIABLE], **described}
    shorthand = section.pop("x-shorthand", None)
    bare = [{**fields[shorthand], "not": {"type": "object"}}] if shorthand else []
    return {"anyOf": [section, *bare, {"type": "null"}]}
