"""Turns typed functions into the API's routes, and describes them in OpenAPI from the same types."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

import msgspec
from flask import Blueprint, Response, abort, request, url_for

from ingest.errors import ConfigError
from ingest.service.views.runs import RunView
from ingest.web.console import current

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., object])
_MAX_JSON_BYTES = 8 << 20
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class Problem(msgspec.Struct):
    error: str


@dataclass
class Operation:
    method: str
    path: str
    name: str
    summary: str
    status: int
    types: dict[str, Any]  # of `query`, `body` and `return`


blueprint = Blueprint("api", __name__, url_prefix="/api")
operations: list[Operation] = []


def route(method: str, path: str, status: int = 200) -> Callable[[F], F]:
    """The function may take `stream`, `query`, `body` and the path's other parts."""

    def register(function: F) -> F:
        types = get_type_hints(function)

        def view(**arguments: Any) -> Response:
            if "query" in types:
                arguments["query"] = read_query(types["query"])
            if "body" in types:
                arguments["body"] = read_body(types["body"])
            if "stream" in types:
                arguments["stream"] = current().stream(arguments["stream"])
            result = function(**arguments)
            response = result if isinstance(result, Response) else as_json(result, status)
            if isinstance(result, RunView):
                response.location = url_for("api.get_run", stream=result.stream, run=result.id)
            return response

        blueprint.add_url_rule(path, function.__name__, view, methods=[method])
        shown, summary = "/api" + path.replace("<", "{").replace(">", "}"), " ".join((function.__doc__ or "").split())
        operations.append(Operation(method, shown, function.__name__, summary, status, types))
        return function

    return register


def as_json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value, enc_hook=str), status, mimetype="application/json")


def read_query(kind: type[T], but: str = "") -> T:
    """`code` is the host's, and a form sends its empty fields too. Names that start with `but` are left out."""
    given = {name: value for name, value in request.args.items() if value and name != "code"}
    given = {name: value for name, value in given.items() if not (but and name.startswith(but))}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"The address is not valid: {error}.") from None


def read_body(kind: type[T]) -> T:
    if request.mimetype != "application/json":  # which a form on another site cannot send
        abort(415, "Send JSON, with Content-Type: application/json.")
    request.max_content_length = _MAX_JSON_BYTES
    try:
        return msgspec.json.decode(request.get_data() or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ConfigError(f"The request is not valid: {error}.") from None


def openapi() -> dict[str, Any]:
    kinds = [one.types.get(part) for one in operations for part in ("query", "body", "return")]
    kinds = [kind for kind in dict.fromkeys([Problem, *kinds]) if kind not in (None, Response)]
    references, components = msgspec.json.schema_components(
        kinds, schema_hook=lambda kind: {"description": "Any value."}, ref_template="#/components/schemas/{name}"
    )
    content = {kind: {"application/json": {"schema": schema}} for kind, schema in zip(kinds, references, strict=True)}
    paths: dict[str, dict[str, Any]] = {}
    for one in operations:
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"\{(\w+)\}", one.path)
        ]
        if "query" in one.types:
            query = components[one.types["query"].__name__]
            parameters += [
                {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
                for name, schema in query["properties"].items()
            ]
        described: dict[str, Any] = {
            "operationId": one.name,
            "summary": one.summary,
            "parameters": parameters,
            "responses": {
                str(one.status): {"description": "Success.", "content": content.get(one.types["return"], _BYTES)},
                "default": {"description": "What went wrong, and what to do.", "content": content[Problem]},
            },
        }
        paths.setdefault(one.path, {})[one.method.lower()] = described
        if one.status == 202:
            location = {"description": "Where to follow the run.", "schema": {"type": "string"}}
            described["responses"]["202"]["headers"] = {"Location": location}
        if one.method in ("POST", "PUT"):
            described["requestBody"] = {"required": True, "content": content.get(one.types.get("body"), _BYTES)}
    schemes = {
        "functionKey": {"type": "apiKey", "in": "header", "name": "x-functions-key"},
        "entra": {"type": "http", "scheme": "bearer"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "ingest", "version": "1"},
        "security": {"local": [], "key": [{"functionKey": []}], "entra": [{"entra": []}]}[current().mode],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": schemes},
    }
