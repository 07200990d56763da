"""Checking values against the JSON Schemas that tools declare."""

from typing import Any

from .._text import excerpt
from .base import JsonObject


class Schema:
    """A compiled schema, in 2020-12 or the dialect that it names. Raises ValueError for a bad one."""

    def __init__(self, schema: JsonObject) -> None:
        import jsonschema_rs  # slow to import, and many programs never check a schema

        try:
            # Without `offline`, a peer's `$ref` could make us fetch a URL or read a file.
            self._validator = jsonschema_rs.validator_for(schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(excerpt(getattr(error, "message", str(error)))) from None

    def problem(self, value: Any) -> str | None:
        """What is wrong with `value`, and where; None if it is valid."""
        try:
            self._validator.validate(value)
        except ValueError as error:
            path = "".join(f"/{step}" for step in getattr(error, "instance_path", ()))
            message = getattr(error, "message", str(error))
            # The message starts with the value, which may be huge, and ends with the rule.
            message = message if len(message) < 300 else f"{message[:100]} ... {message[-150:]}"
            return excerpt(f"{message} at {path}" if path else message, 500)
        return None
