"""The OpenAPI document. FastAPI describes the arguments; results, errors and declarations are added here."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from registry.kinds import registered
from registry.kinds.job.steps import STEP_TYPES
from registry.validation import Document
from rowmill.gateway.failures import ErrorReply
from rowmill.gateway.routes import ROUTES
from rowmill.gateway.signatures import DECLARATION_PARAMETER, DECLARATIONS, signature_of

_REFERENCE = "#/components/schemas/"


def document(app: FastAPI) -> dict[str, Any]:
    """Return FastAPI's OpenAPI document, with the schemas of results, errors and declarations added."""
    spec = get_openapi(title="Rowmill", version=version("rowmill"), routes=app.routes)
    signatures = {route.name: signature_of(route) for route in ROUTES}
    (error, *results), models = msgspec.json.schema_components(
        [ErrorReply, *(signature.result for signature in signatures.values())], ref_template=_REFERENCE + "{name}"
    )
    by_name = dict(zip(signatures, results, strict=True))
    schemas = spec["components"]["schemas"]
    schemas |= models | _declarations()
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    for schema in schemas.values():
        if DECLARATIONS in schema.get("properties", ()):
            schema["properties"][DECLARATIONS]["items"] = {"$ref": _REFERENCE + "Declaration"}

    for operation in (operation for methods in spec["paths"].values() for operation in methods.values()):
        name = operation["operationId"]
        if signatures[name].whole_body == DECLARATION_PARAMETER:
            operation["requestBody"]["content"] = _json({"$ref": _REFERENCE + "Declaration"})
        operation["responses"] = {
            min(operation["responses"]): {"description": "Done.", "content": _json(by_name[name])},
            "default": {"description": "Refused or failed.", "content": _json(error)},
        }
    spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return spec | {"security": [{"token": []}]}


def _declarations() -> dict[str, Any]:
    def one_of(models: Iterable[type[Document]]) -> dict[str, Any]:
        return {"anyOf": [references[model, "validation"] for model in dict.fromkeys(models)]}

    declaration_types = [kind.declaration_type for kind in registered.load_all().values()]
    every = dict.fromkeys([*declaration_types, *STEP_TYPES.values()])
    references, schema = models_json_schema(
        [(model, "validation") for model in every], ref_template=_REFERENCE + "Declared{model}"
    )
    for model in declaration_types:
        schema["$defs"][model.__name__]["properties"]["generation"] = {
            "type": "integer",
            "description": "The one that this edit starts from.",
        }
    schema["$defs"]["Step"] = one_of(STEP_TYPES.values())
    return {f"Declared{name}": part for name, part in schema["$defs"].items()} | {
        "Declaration": one_of(declaration_types)
    }


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
