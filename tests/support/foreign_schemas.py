"""Schemas as MCP servers write them, each with arguments that fit it and arguments that do not."""

DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"
NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
ADA, NOBODY = {"name": "Ada"}, {"name": 1}


def of(properties, **keywords):
    return {"type": "object", "properties": properties} | keywords


SCHEMAS = {
    "definitions": (of({"a": {"$ref": "#/definitions/A"}}, definitions={"A": NAME}), {"a": ADA}, {"a": NOBODY}),
    "reused": (of({"sender": NAME, "to": {"$ref": "#/properties/sender"}}), {"to": ADA}, {"to": NOBODY}),
    "escaped": (of({"a": {"$ref": "#/$defs/a~1b%20c"}}, **{"$defs": {"a/b c": NAME}}), {"a": ADA}, {"a": {}}),
    "anchor": (of({"a": {"$anchor": "it"} | NAME, "b": {"$ref": "#it"}}), {"b": ADA}, {"b": NOBODY}),
    "by_id": (of({"a": {"$id": "urn:name"} | NAME, "b": {"$ref": "urn:name"}}), {"b": ADA}, {"b": NOBODY}),
    "tree": (of({"n": WHOLE, "kids": {"items": {"$ref": "#"}}}), {"kids": [{"n": 1}]}, {"kids": [{"n": "1"}]}),
    "pair": (of({"at": {"items": [TEXT, WHOLE]}}, **{"$schema": DRAFT_7}), {"at": ["a", 1]}, {"at": ["a", "b"]}),
    "unnamed_pair": (of({"at": {"type": "array", "items": [TEXT, WHOLE]}}), {"at": ["a", 1]}, {"at": [1, 1]}),
    "above": (of({"n": {"minimum": 5, "exclusiveMinimum": True}}, **{"$schema": DRAFT_4}), {"n": 6}, {"n": 5}),
    "needs": (of({"a": TEXT}, dependencies={"a": ["b"]}, **{"$schema": DRAFT_7}), {"a": "", "b": ""}, {"a": ""}),
    "nullable": (of({"a": {"type": ["string", "null"]}, "b": True}), {"a": None}, {"a": 1}),
    "javascript": (of({"a": TEXT | {"pattern": r"^\p{L}+$"}}), {"a": "é"}, {"a": 1}),
    "any_list": (of({"a": {"type": "array"}}), {"a": [1]}, {"a": 1}),
    "either": ({"type": "object", "anyOf": [NAME, of({"id": WHOLE}, required=["id"])]}, {"id": 1}, {}),
    "both": ({"allOf": [{"$ref": "#/definitions/A"}, of({"n": WHOLE})], "definitions": {"A": NAME}}, ADA, {"n": 1}),
    "whole": ({"$ref": "#/definitions/A", "definitions": {"A": NAME}}, ADA, NOBODY),
}
UNUSABLE = {
    "remote": (of({"a": {"$ref": "https://example.com/a.json"}}), "refers to 'https://example.com/a.json'"),
    "dangling": (of({"a": {"$ref": "#/$defs/Gone"}}), "refers to '/$defs/Gone'"),
    "circle": ({"$ref": "#"}, "go round in a circle"),
    "inner_circle": (of({"a": {"not": {"$ref": "#/properties/a"}}}), "go round in a circle"),
    "invalid": (of({"a": {"type": "text"}}), "is not valid at $.properties.a.type"),
    "missing": (None, "has no `inputSchema`"),
    "vast": (of({"a": {"description": "x" * 100_000}}), "takes over 100,000 bytes"),
}
