"""Validates plain values against a model. Each error says what to write instead, and never quotes a value."""

import copy
import difflib
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gateway.config import standins
from gateway.config.agent import Agent
from gateway.config.document import Location, value_at
from gateway.config.schema import Config
from gateway.config.values import Source

Fault = tuple[Location, str]
_Model = TypeVar("_Model", bound=BaseModel)

_REMEDIES = {
    "missing": "is required; add it",
    "byte_size": "write a size, such as 64MiB",
    "byte_size_unit": "write a size, such as 64MiB",
    "ip_any_network": "write an address, or a network with no host bits set, such as 10.0.0.0/8",
    "model_attributes_type": "write a section of `key: value` lines",
    "dict_type": "write a section of `key: value` lines",
    "list_type": "write a list, such as [one, two]",
    "string_type": "write one value here",
    "string_too_short": "is empty; give it a value",
    "too_short": "is empty; add at least one entry",
    "bool_parsing": "write true or false",
    "int_parsing": "write a whole number",
    "float_parsing": "write a number of seconds, without a unit",
    "union_tag_not_found": "add a `type`, such as bearer",
    "union_tag_invalid": "`type` must be one of {expected_tags}",
    "value_error": "{error}",
}


def validate(model: type[_Model], raw: Any, source: Source) -> tuple[_Model | None, list[Fault]]:
    """Without `source.secrets`, a stand-in that its key refuses is replaced by each alternative until one fits."""
    built, errors = _attempt(model, raw, source)
    if not source.secrets:
        written, raw = raw, copy.deepcopy(raw)
        for template in standins.ALTERNATIVES:
            refused = [at for at, _ in errors if standins.is_unknown(value_at(written, at))]
            if not refused:
                break
            for at in refused:
                value_at(raw, at[:-1])[at[-1]] = standins.alternative(template, value_at(written, at))
            built, errors = _attempt(model, raw, source)
    return built, [(at, _explain(error)) for at, error in errors]


def _attempt(
    model: type[_Model], raw: Any, source: Source
) -> tuple[_Model | None, list[tuple[Location, ErrorDetails]]]:
    try:
        return model.model_validate(raw, context=source), []
    except ValidationError as error:
        return None, [(_locate(detail, raw), detail) for detail in error.errors()]


def _locate(detail: ErrorDetails, raw: Any) -> Location:
    """Keep the steps that are in the file: pydantic adds others, for the branches of a union."""
    location: Location = ()
    for step in detail["loc"]:
        if (isinstance(raw, dict) and step in raw) or (isinstance(raw, list) and step in range(len(raw))):
            location, raw = (*location, step), raw[step]  # type: ignore[index]
    return (*location, detail["loc"][-1]) if detail["type"] == "missing" else location


def _explain(detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        *place, key = map(str, detail["loc"])
        if not place and key in Agent.model_fields:
            return "belongs under an agent, or under `defaults`"
        if place == ["agents", "agents"]:
            return "is under a stray `agents:`; a file in `agents_dir` has the ids at its top"
        return unknown_key(key, _keys_at(place))
    if detail["type"] == "model_type":
        return f"write a section with keys such as {', '.join(_keys_at([*map(str, detail['loc'])])[:3])}"
    if remedy := _REMEDIES.get(detail["type"]):
        return remedy.format_map(detail.get("ctx", {}))
    return detail["msg"].replace("Input should be", "must be")


def unknown_key(key: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(key.lower(), known, 1):
        return f"is not a known key; did you mean `{close[0]}`?"
    return f"is not a known key; remove it, or choose from: {', '.join(known)}"


def _keys_at(place: list[str]) -> list[str]:
    """The keys of the section at `place`, a path as pydantic gives it: with agents' ids and credentials' types."""
    models: list[type[BaseModel]] = [Config]
    for step in place[:1] + place[2:] if place[:1] == ["agents"] else place:
        tagged = [it for it in models if (tag := it.model_fields.get("type")) and step in get_args(tag.annotation)]
        fields = [model.model_fields[step] for model in models if step in model.model_fields]
        models = tagged or [inner for field in fields for inner in _models_in(field.annotation)] or models
    return [field.alias or key for key, field in models[0].model_fields.items()]


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]
