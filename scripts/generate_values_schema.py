"""Write the chart's values.schema.json from its values.yaml and the project's settings.

With `--check`, fail if the file is out of date.
"""

import json
import sys
from pathlib import Path
from typing import Any, get_args

import yaml

from cereals_common.settings import Settings
from cereals_common.settings.selection import StrategyName

CHART = Path(__file__).parents[1] / "helm/cereals"
Schema = dict[str, Any]

# The chart sets these, or takes them from Secrets.
CHART_OWNED = {
    "Settings": "internal_token cache_dir ledger store selector console labeller metrics",
    "TrainerSettings": "workers gpu",
    "ScorerSettings": "url min_replicas max_replicas cpus gpus",
    "GatewaySettings": "host port certificate private_key",
    "SourceSettings": "access_key secret_key",
    "KubernetesSettings": "job_template",
}
PODS = "gateway labeller selector console coordinator scorer trainer ray.head"
PER_POD = (
    "image imagePullSecrets nodeSelector tolerations affinity priorityClassName runtimeClassName "
    "podLabels podAnnotations extraEnv"
)


def strict(properties: Schema, **more: Any) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties, **more}


def mapping(values: Schema, **more: Any) -> Schema:
    return {"type": "object", "additionalProperties": values, **more}


TEXT = {"type": "string"}
POSITIVE = {"type": "integer", "minimum": 1}
QUANTITIES = mapping({"type": ["string", "number"]})
# What a default does not reveal, by a value's name or its dotted path.
SPECIAL: dict[str, Schema] = {
    "settings": {"$ref": "#/$defs/Settings"},
    "sourceSecrets": mapping(
        strict(
            dict.fromkeys(["existingSecret", "accessKeyKey", "secretKeyKey"], TEXT),
            required=["existingSecret"],
        ),
        # The name becomes a part of a variable's.
        propertyNames={"pattern": "^[a-z0-9]+(_[a-z0-9]+)*$"},
    ),
    "volumes": {"type": "array", "items": {"type": "object", "required": ["name", "mountPath"]}},
    "resources": {"$ref": "#/$defs/resources"},
    "podSecurityContext": {"type": "object"},
    "securityContext": {"type": "object"},
    "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "sslMode": {"enum": ["", "disable", "prefer", "require", "verify-ca", "verify-full"]},
    "gateway.service.type": {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
    "s3.url": TEXT | {"pattern": "^s3://[^/]+"},
    "s3.endpoint": TEXT | {"pattern": "^(https?://.+)?$"},
    "listenAddress": {"enum": ["0.0.0.0", "::"]},
    "scorer.gpus": {"enum": [0, 1]},
    **dict.fromkeys(["workers", "maxWorkers", "cpus", "deadlineSeconds"], POSITIVE),
    **dict.fromkeys(["annotations", "labels", "podLabels", "podAnnotations"], mapping(TEXT)),
    "nodeSelector": mapping(TEXT),
}


def infer(default: Any, path: str = "") -> Schema:
    if special := SPECIAL.get(path) or SPECIAL.get(path.rpartition(".")[2]):
        return special
    if not (isinstance(default, dict) and default):
        kinds = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer"}
        return {"type": kinds[type(default)]} | ({"minimum": 0} if type(default) is int else {})
    properties = {name: infer(v, f"{path}.{name}".lstrip(".")) for name, v in default.items()}
    if path in PODS.split():
        properties |= {name: {"$ref": f"#/properties/{name}"} for name in PER_POD.split()}
    return strict(properties)


def settings_definitions() -> Schema:
    root = Settings.model_json_schema()
    models = root.pop("$defs") | {"Settings": root}
    for model, names in CHART_OWNED.items():
        for name in names.split():
            del models[model]["properties"][name]
    models["Budget"] = TEXT | {"pattern": r"^[0-9_.e+]+ *(clicks|pixels|money|[A-Za-z]{3})$"}
    models["SelectionSettings"]["properties"]["strategy"] = {
        "anyOf": [{"enum": [*get_args(StrategyName)]}, TEXT | {"pattern": r"^[\w.]+:[\w.]+$"}]
    }
    for model in models.values():
        for described in (model, *model.get("properties", {}).values()):
            for annotation in ("title", "description", "default"):
                described.pop(annotation, None)
    used = json.dumps(models)
    return {name: model for name, model in models.items() if model is root or f'/{name}"' in used}


def generate() -> str:
    schema = infer(yaml.safe_load((CHART / "values.yaml").read_text()))
    schema["properties"]["global"] = {"type": "object"}  # Helm adds it to a subchart's values
    resources = strict({"requests": QUANTITIES, "limits": QUANTITIES})
    schema["$defs"] = settings_definitions() | {"resources": resources}
    dialect = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return json.dumps(dialect | schema, indent=1) + "\n"


if __name__ == "__main__":
    target = CHART / "values.schema.json"
    if "--check" not in sys.argv:
        target.write_text(generate())
    elif target.read_text() != generate():
        sys.exit(f"{target} is out of date; run `python {sys.argv[0]}`")
