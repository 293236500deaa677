"""What strict modes refuse in a JSON schema, and what constrained decoding does to an answer."""

from jsonschema import Draft202012Validator

BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems"}
TYPING = {"type", "$ref", "anyOf", "allOf", "oneOf", "enum", "const"}


def target(reference, root):
    for step in reference.split("/")[1:]:
        root = root[step]
    return root


def children(node, definitions=True):
    yield from node.get("properties", {}).values()
    yield from node.get("$defs", {}).values() if definitions else ()
    yield from (child for key in ("anyOf", "allOf", "oneOf", "prefixItems") for child in node.get(key, ()))
    yield from (node[key] for key in ("items", "additionalProperties") if isinstance(node.get(key), dict))


def nodes(node):
    yield node
    for child in children(node):
        yield from nodes(child)


def recursive(node, root, trail=()):
    if reference := node.get("$ref"):
        return reference in trail or recursive(target(reference, root), root, (*trail, reference))
    return any(recursive(child, root, trail) for child in children(node, definitions=False))


def optional(node):
    return [name for name in node.get("properties", {}) if name not in node.get("required", ())]


def common_faults(node):
    if not TYPING & node.keys():
        yield "schema must have a 'type' key"
    if "object" in node.get("type", ()) and node.get("additionalProperties") is not False:
        yield "'additionalProperties' is required to be supplied and to be false"


def openai_faults(schema):
    """Pydantic AI's OpenAIJsonSchemaTransformer; the rule on literals is from OpenAI's error text."""
    if schema.get("type") != "object":
        yield "the root must be of type 'object'"
    for node in nodes(schema):
        yield from common_faults(node)
        yield from (f"'required' must include every key in properties. Missing {name!r}" for name in optional(node))
        yield from (f"{key!r} is not permitted" for key in ("oneOf", "allOf", "uniqueItems") if key in node)
        if "$ref" in node and len(node) > 1:
            yield "$ref cannot have other keywords"
        for literal in [*node.get("enum", ()), node.get("const")]:
            if isinstance(literal, str) and {'"', "\n"} & set(literal):
                yield f"a quote or newline is not allowed in string literals for structured outputs: {literal!r}"


def claude_faults(schemas):
    """Anthropic's limits, which count over all of a request's strict schemas (error texts; Pydantic AI's profile)."""
    every = [node for schema in schemas for node in nodes(schema)]
    if any(recursive(schema, schema) for schema in schemas):
        yield "Recursive schemas are not supported"
    for node in every:
        yield from common_faults(node)
        yield from (f"Property {key!r} is not supported" for key in sorted(BOUNDS & node.keys()))
        if node.get("minItems", 0) > 1:
            yield "'minItems' values other than 0 or 1 are not supported"
    fields = [child for node in every for child in node.get("properties", {}).values()]
    if (count := sum("anyOf" in child or isinstance(child.get("type"), list) for child in fields)) > 16:
        yield f"Schemas contains too many parameters with union types ({count}, limit: 16)"
    if (count := sum(len(optional(node)) for node in every)) > 24:
        yield f"Schemas contains too many optional parameters ({count}, limit: 24)"


def constrained(value, node, root):
    """Drops the keys that the grammar cannot spell, and adds the nulls that it insists on. Other faults stay."""

    def valid(candidate, schema):
        return Draft202012Validator(root).evolve(schema=schema).is_valid(candidate)

    if "$ref" in node:
        return constrained(value, target(node["$ref"], root), root)
    if (branches := node.get("anyOf") or node.get("oneOf")) and not valid(value, node):
        fitted = (constrained(value, branch, root) for branch in branches)
        return next((candidate for candidate in fitted if valid(candidate, node)), value)
    if isinstance(value, list) and isinstance(node.get("items"), dict):
        return [constrained(item, node["items"], root) for item in value]
    if not isinstance(value, dict):
        return value
    known, others = node.get("properties", {}), node.get("additionalProperties")
    kept = {
        key: constrained(item, known.get(key, others if isinstance(others, dict) else {}), root)
        for key, item in value.items()
        if key in known or others is not False
    }
    return kept | {key: None for key in node.get("required", ()) if key not in kept and valid(None, known.get(key, {}))}
