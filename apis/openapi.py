"""OpenAPI 3.0 and 3.1, and Swagger 2, as APIs. Responses, callbacks, webhooks and `x-` extensions are not read."""

import logging
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from workings.apis.api import PLACEHOLDER, RAPIDAPI, Api, Credential, Location, Parameter, brief, by_argument
from workings.apis.schemas import Schemas, is_true

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_LOCATIONS: dict[str, Location] = {
    "path": "path",
    "query": "query",
    "header": "header",
    "cookie": "cookie",
    "formData": "field",
}
_SEPARATORS = {"csv": ",", "ssv": " ", "tsv": "\t", "pipes": "|", "spaceDelimited": " ", "pipeDelimited": "|"}
_MAX_FIELDS = 64
_FORM = "application/x-www-form-urlencoded"
_log = logging.getLogger(__name__)


class Specification:
    def __init__(self, document: dict[str, Any], default_title: str) -> None:
        self._document = document
        self._schemas = Schemas(document)
        self._swagger = "swagger" in document
        info = document.get("info") or {}
        self._title = str(info.get("title") or default_title)
        self._about = brief(info.get("description"))

    def apis(self) -> Iterator[Api]:
        for path, node in (self._document.get("paths") or {}).items():
            if path.startswith("x-"):
                continue
            item = self._schemas.follow(node)
            if node and not item:
                _log.warning("%r: the path %r refers outside the file, and is left out.", self._title, path)
            for method, operation in item.items():
                if method.lower() in _METHODS:
                    try:
                        yield self._api(path, item, method.upper(), self._schemas.follow(operation))
                    except (TypeError, AttributeError, LookupError) as error:
                        raise ValueError(f"{method.upper()} {path} is not a valid operation ({error!r})") from error

    def _api(self, path: str, item: dict[str, Any], method: str, operation: dict[str, Any]) -> Api:
        nodes = [*(item.get("parameters") or ()), *(operation.get("parameters") or ())]
        declared = [each for each in map(self._schemas.follow, nodes) if each]
        parameters = [self._parameter(each) for each in declared if each["in"] != "body"]
        media_type, body = self._body(operation, declared)
        parameters += self._body_parameters(body, {parameter.name for parameter in parameters})
        server = self._server(operation.get("servers") or item.get("servers") or self._document.get("servers"))
        credentials, key_optional = self._credentials(operation.get("security", self._document.get("security")) or [])
        if (urlsplit(server).hostname or "").endswith(".p.rapidapi.com"):
            credentials, key_optional = (RAPIDAPI,), False
        texts = dict.fromkeys(brief(operation.get(key)).rstrip(".") for key in ("summary", "description"))
        return Api(
            tool_name=self._title,
            api_name=str(operation.get("operationId") or f"{method} {path}"),
            category=str(next(iter(operation.get("tags") or ()), "")),
            description=brief(". ".join(filter(None, texts))),
            method=method,
            server=server,
            path=path.partition("#")[0],
            parameters=by_argument(parameters, path, credentials),
            tool_description=self._about,
            media_type=media_type,
            credentials=credentials,
            key_optional=key_optional,
        )

    def _server(self, servers: Any) -> str:
        document = self._document
        if self._swagger:
            schemes = document.get("schemes") or ["https"]
            origin = (
                f"{'https' if 'https' in schemes else schemes[0]}://{document['host']}" if document.get("host") else ""
            )
            return f"{origin}/{(document.get('basePath') or '').lstrip('/')}".rstrip("/")
        if not servers:
            return ""
        variables = servers[0].get("variables") or {}
        url = PLACEHOLDER.sub(lambda hole: str(variables.get(hole[1], {}).get("default", hole[0])), servers[0]["url"])
        return (f"https:{url}" if url.startswith("//") else url).rstrip("/")

    def _parameter(self, node: dict[str, Any]) -> Parameter:
        location = _LOCATIONS[node["in"]]
        source = node.get("schema") or next((each.get("schema") for each in (node.get("content") or {}).values()), node)
        schema = self._schemas.expand(source)
        if node.get("description"):
            schema = schema | {"description": brief(node["description"], 200)}
        if self._swagger:
            separator = _SEPARATORS.get(node.get("collectionFormat", "csv"))
        else:
            style = node.get("style", "form")
            separator = None if is_true(node.get("explode", style == "form")) else _SEPARATORS.get(style, ",")
        bracketed = node.get("style") == "deepObject"
        return Parameter(str(node["name"]), location, is_true(node.get("required")), schema, separator, bracketed)

    def _body(self, operation: dict[str, Any], declared: list[dict[str, Any]]) -> tuple[str, dict[str, Any]]:
        """The media type, with JSON preferred, and the body's `schema` and `required` if it has one."""
        if self._swagger:
            body = next((each for each in declared if each["in"] == "body"), {})
            offered = operation.get("consumes") or self._document.get("consumes") or []
            if not body:
                return next((each for each in offered if "form" in each), _FORM), {}
            return _preferred(offered), body
        body = self._schemas.follow(operation.get("requestBody"))
        content = body.get("content") or {}
        media_type = _preferred(list(content))
        schema = (content.get(media_type) or next(iter(content.values()), None) or {}).get("schema")
        return media_type, {"schema": schema, "required": body.get("required")} if operation.get("requestBody") else {}

    def _body_parameters(self, body: dict[str, Any], taken: set[str]) -> list[Parameter]:
        """The members of a plain object are arguments of their own, which models fill more reliably than a nest."""
        if not body:
            return []
        schema, required = self._schemas.expand(body.get("schema")), is_true(body.get("required"))
        fields, needed = schema.get("properties"), set(schema.get("required", ()))
        open_ended = schema.keys() & {"anyOf", "additionalProperties"} or len(fields or ()) > _MAX_FIELDS
        if not fields or open_ended or taken & fields.keys() or needed - fields.keys():
            return [Parameter("body", "body", required, schema)]
        return [Parameter(name, "field", name in needed, each) for name, each in fields.items()]

    def _credentials(self, alternatives: list[dict[str, Any]]) -> tuple[tuple[Credential, ...], bool]:
        """The first way to sign in that keys can satisfy, and whether calls may go without."""
        components = self._document.get("components") or {}
        schemes = components.get("securitySchemes") or self._document.get("securityDefinitions") or {}
        for names in filter(None, alternatives):
            found = [_credential(self._schemas.follow(schemes.get(name))) for name in names]
            if all(found):
                return tuple(dict.fromkeys(filter(None, found))), not all(alternatives)
        return (), True


def _preferred(media_types: list[str]) -> str:
    concrete = [each for each in media_types if "*" not in each] or ["application/json"]
    return min(concrete, key=lambda each: ("json" not in each, "form" not in each))


def _credential(scheme: dict[str, Any]) -> Credential | None:
    kind = str(scheme.get("scheme") if scheme.get("type") == "http" else scheme.get("type")).lower()
    if kind == "apikey":
        return Credential(scheme["in"], scheme["name"])
    if kind in ("basic", "bearer", "oauth2", "openidconnect"):
        return Credential("header", "Authorization", "Basic" if kind == "basic" else "Bearer")
    return None
