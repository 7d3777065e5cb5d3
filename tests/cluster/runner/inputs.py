"""How the backend's driver works out a task's inputs. `kfp.local` is more lenient in each of these."""

import json
import re

_TYPES = {
    "NUMBER_INTEGER": float,
    "NUMBER_DOUBLE": float,
    "BOOLEAN": bool,
    "LIST": list,
    "STRUCT": dict,
    "TASK_FINAL_STATUS": dict,
}


def as_doubles(value):
    return json.loads(json.dumps(value), parse_int=float)


def as_sent(value):
    """The backend holds every number as a double, and writes a whole one without a fraction."""

    def number(text):
        double = float(text)
        return int(double) if double.is_integer() and abs(double) < 1e21 else double

    return json.loads(json.dumps(as_doubles(value)), parse_float=number)


def resolve_parameter(spec, scope, placeholders):
    if "componentInputParameter" in spec:
        value = scope.parameters[spec["componentInputParameter"]]
    elif source := spec.get("taskOutputParameter"):
        value = scope.outputs[source["producerTask"]][source["outputParameterKey"]]
    elif source := spec.get("taskFinalStatus"):
        task = source["producerTask"]
        state = "COMPLETE" if task in scope.outputs else "FAILED"
        name = placeholders["{{$.pipeline_job_resource_name}}"]
        value = {"state": state, "pipelineTaskName": task, "pipelineJobResourceName": name, "error": {}}
    else:
        value = spec["runtimeValue"]["constant"]
        # Only a whole value is a placeholder. One inside a longer text or a dict stays as it is.
        value = placeholders.get(value, value) if isinstance(value, str) else value
    if selector := spec.get("parameterExpressionSelector"):
        key = re.fullmatch(r'parseJson\(string_value\)\["(.*)"\]', selector)[1]
        value = (json.loads(value) if isinstance(value, str) else value)[key]
    return as_doubles(value)


def resolve_artifacts(spec, scope):
    if source := spec.get("taskOutputArtifact"):
        return scope.outputs[source["producerTask"]][source["outputArtifactKey"]]
    return scope.artifacts[spec["componentInputArtifact"]]


def complete(values, component):
    """Adds the component's defaults, and holds each value to its declared type."""
    values = dict(values)
    for name, spec in component.get("inputDefinitions", {}).get("parameters", {}).items():
        value = values.get(name)
        if value is None:
            value = as_doubles(spec.get("defaultValue"))
        if value is None:
            assert spec.get("isOptional"), f"no value for the input {name}"
        elif spec["parameterType"] == "STRING":
            value = value if isinstance(value, str) else json.dumps(as_sent(value))
        else:
            assert type(value) is _TYPES[spec["parameterType"]], f"{name} is no {spec['parameterType']}"
        values[name] = value
    return values
