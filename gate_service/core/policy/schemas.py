"""The JSON Schemas of tools' arguments."""

import json
from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from gate_service.core.policy.mistakes import closest

_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NESTED = {
    "items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames", "not",
    "allOf", "anyOf", "oneOf", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties",
}  # fmt: skip
_CHECKS = {
    "type", "enum", "const", "required", "format", "pattern", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems",
    "minContains", "maxContains", "minProperties", "maxProperties", "dependentRequired", "dependencies",
    "$ref",
}  # fmt: skip
_NOTES = {
    "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$schema", "$id",
    "$comment", "$anchor", "$dynamicRef", "$dynamicAnchor", "contentEncoding", "contentMediaType",
    "contentSchema", "example", "nullable", "discriminator",
}  # fmt: skip
_KEYWORDS = _MAPS | _NESTED | _CHECKS | _NOTES
_IGNORE_IT = "Adjust configuration to ignore unrecognized formats"


def parse_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """JSON Schema ignores unknown keywords, so that `requird` would check nothing. Here it is an error."""
    plain: dict[str, Any] = json.loads(json.dumps(schema, default=float))
    for keyword in _keywords_in(plain):
        if keyword not in _KEYWORDS and not keyword.startswith("x-"):
            meant = closest(keyword, _KEYWORDS)
            hint = f"Did you mean `{meant}`?" if meant else "Arguments go under `properties`."
            raise ValueError(f"Unknown JSON Schema keyword {keyword!r}. {hint} Your own start with `x-`.")
    Schema(plain)
    return plain


def _keywords_in(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for item in schema:
            yield from _keywords_in(item)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            yield keyword
            if keyword in _NESTED:
                yield from _keywords_in(value)
            elif keyword in _MAPS and isinstance(value, dict):
                yield from _keywords_in(list(value.values()))


class Schema:
    def __init__(self, schema: dict[str, Any]) -> None:
        self.document = schema
        try:
            self._validator = jsonschema_rs.validator_for(
                schema, validate_formats=True, ignore_unknown_formats=False, offline=True
            )
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.instance_path))
            message = error.message.replace(_IGNORE_IT, "Use one such as uri, email, uuid or date-time.")
            raise ValueError(
                f"This is not a valid, self-contained JSON Schema{place and ' at ' + place}: {message}"
            ) from None

    def misfit(self, args: dict[str, Any]) -> str | None:
        """The first check that fails, in words taken from the schema alone."""
        try:
            self._validator.validate(args)
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.schema_path))
            try:
                bound: Any = self.document
                for part in error.schema_path:
                    bound = bound[int(part) if isinstance(bound, list) else str(part)]
            except (LookupError, TypeError, ValueError):
                return place
            return f"{place}: {text}" if len(text := json.dumps(bound)) <= 200 else place
        return None
