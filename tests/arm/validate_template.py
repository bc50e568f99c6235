"""Checks the list of templates on standard input, and prints one line for each problem.

Usage: validate_template.py SCHEMA_FOLDER
"""

import json
import re
import sys
import typing
from pathlib import Path

from azure.mgmt.keyvault import models as vault_models
from jsonschema import Draft4Validator
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT4

# What the template language adds to every resource.
TEMPLATE_KEYS = {"dependsOn", "scope"}
RESOURCE_ID = re.compile(r"resourceId\('([^']*)', '([^']*)', ((?:'[^']*'(?:, )?)+)\)")


def close(schema):
    """The published schemas allow unknown properties, and so every typo."""
    if isinstance(schema, dict):
        if schema.get("type") == "object" and schema.get("properties"):
            schema.setdefault("additionalProperties", False)
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            close(part)


def load_validators(folder):
    documents = [
        json.loads(path.read_text("utf-8-sig")) for path in folder.glob("*/*.json")
    ]
    close(documents)
    registry = Registry().with_resources(
        (document["id"].rstrip("#"), Resource(document, DRAFT4))
        for document in documents
    )
    validators = {}
    for document in documents:
        for name, definition in document.get("resourceDefinitions", {}).items():
            key = tuple(
                definition["properties"][part]["enum"][0]
                for part in ("type", "apiVersion")
            )
            pointer = {"$ref": f"{document['id']}/resourceDefinitions/{name}"}
            validators[key] = Draft4Validator(pointer, registry=registry)
    return validators


def deepest(error):
    causes = [deepest(cause) for cause in error.context]
    return max(causes, key=lambda cause: len(cause.absolute_path), default=error)


def model_problems(model, value):
    """The reference data has no schema for Key Vault, so the official SDK's model stands in."""
    hints = typing.get_type_hints(model, localns={"_models": vault_models})
    fields = {
        field._rest_name: typing.get_args(hints[name])
        if typing.get_origin(hints[name]) is typing.Union
        else (hints[name],)
        for name, field in model({})._attr_to_rest_field.items()
    }
    for key, kinds in fields.items():
        if type(None) not in kinds and key not in value:
            yield f"{key} is missing"
    for key, item in value.items():
        kind = fields.get(key, [None])[0]
        if kind is None:
            yield f"{key} is unknown"
        elif hasattr(vault_models, kind.__name__):
            yield from model_problems(kind, item)
        elif type(item).__name__ != kind.__name__:
            yield f"{key} is not a {kind.__name__}"


def schema_problems(resource, validators):
    body = {key: value for key, value in resource.items() if key not in TEMPLATE_KEYS}
    kind = (body["type"], body["apiVersion"])
    if kind == ("Microsoft.KeyVault/vaults", "2026-02-01"):
        if not re.fullmatch(r"[a-z][a-z0-9]{2,23}", body["name"]):
            yield "the name does not suit a vault"
        body = {
            key: value
            for key, value in body.items()
            if key not in ("type", "apiVersion", "name")
        }
        yield from model_problems(vault_models.VaultCreateOrUpdateParameters, body)
    elif kind not in validators:
        yield f"there is no schema for {kind}"
    else:
        # The schemas know a child by its own name alone.
        body["name"] = body["name"].rsplit("/", 1)[-1]
        for error in map(deepest, validators[kind].iter_errors(body)):
            yield f"{error.json_path}: {error.message[:200]}"


def references(value):
    """The group is left out: the tests that deploy a template check that."""
    found = RESOURCE_ID.findall(json.dumps(value))
    return {
        (kind, "/".join(re.findall(r"'([^']*)'", names))) for _, kind, names in found
    }


def reference_problems(resource, template, made_earlier):
    here = {(other["type"], other["name"]) for other in template["resources"]}
    waits_for = references(resource["dependsOn"])
    needs = references(
        {key: value for key, value in resource.items() if key != "dependsOn"}
    )
    if "scope" in resource:
        needs.add(tuple(resource["scope"].rsplit("/", 1)))
    if "/" in resource["name"]:
        needs.add(
            (resource["type"].rsplit("/", 1)[0], resource["name"].rsplit("/", 1)[0])
        )
    for target in waits_for - here:
        yield f"depends on {target}, which is not in the template"
    for target in needs - waits_for - made_earlier:
        yield f"uses {target} without waiting for it"
    for name in re.findall(r"parameters\('([^']*)'\)", json.dumps(resource)):
        if name not in template["parameters"]:
            yield f"uses the undeclared parameter {name}"


def main():
    validators = load_validators(Path(sys.argv[1]))
    problems, made_earlier = [], set()
    for template in json.load(sys.stdin):
        for resource in template["resources"]:
            found = [
                *schema_problems(resource, validators),
                *reference_problems(resource, template, made_earlier),
            ]
            problems += [
                f"{resource['type']} {resource['name']}: {problem}" for problem in found
            ]
        made_earlier |= {
            (resource["type"], resource["name"]) for resource in template["resources"]
        }
    print(*problems, sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
