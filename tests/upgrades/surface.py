"""All that a program can be written against, one name a line."""

from dataclasses import fields

from api.control import control_app
from docs.reference.generate import commands
from rota.domain.messages import RotationStatus
from rota.domain.metrics.catalogue import METRICS
from rota.domain.settings import Settings
from worker import WORKFLOWS
from workflows.inbox import REQUEST_SIGNALS, WAKE_SIGNALS


def public_surface():
    return sorted({*_commands(), *_settings(), *_routes(), *_temporal(), *_metrics()})


def _commands():
    for name, command in commands():
        yield f"command {name}"
        for option in command.params:
            if option.param_type_name == "option":
                yield from (
                    f"flag {name} {flag}" for flag in (*option.opts, *option.secondary_opts)
                )


def _settings():
    schema = Settings.model_json_schema()
    yield from (f"setting {name}" for name in _fields(schema, schema["$defs"]))


def _routes():
    document = control_app(None).openapi()
    known = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"route {method.upper()} {path}"
            yield route
            yield from (f"{route} ?{one['name']}" for one in operation.get("parameters", ()))
            answers = [one for status, one in operation["responses"].items() if status < "300"]
            for verb, bodies in (("takes", [operation.get("requestBody", {})]), ("gives", answers)):
                for body in bodies:
                    schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                    yield from (f"{route} {verb} {name}" for name in _fields(schema, known))


def _temporal():
    yield from (f"workflow {one.__name__}" for one in WORKFLOWS)
    yield from (f"signal {name}" for name in (*REQUEST_SIGNALS, *WAKE_SIGNALS))
    yield from (f"query status gives {field.name}" for field in fields(RotationStatus))


def _metrics():
    for metric in METRICS.values():
        yield f"metric {metric.exposed_name}"
        yield from (f"metric {metric.exposed_name} {label}" for label in metric.labels)


def _fields(schema, known, prefix=""):
    if "$ref" in schema:
        schema = known[schema["$ref"].rpartition("/")[2]]
    for inner in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from _fields(inner, known, prefix)
    for name, inner in schema.get("properties", {}).items():
        yield prefix + name
        yield from _fields(inner, known, f"{prefix}{name}.")
