"""Every command, setting, method, option and other name that the manual mentions exists."""

import inspect
import re
from importlib.util import find_spec

import pytest
import typer

import batonpass
from batonpass import Memory, Settings, cli, testing
from batonpass.testing.harness import Harness
from tests.support.manual import PAGES, blocks, spans
from tests.support.processes import ROOT

PUBLIC = {name: getattr(module, name) for module in (batonpass, testing) for name in module.__all__}
INSTANCES = {"memory": Memory, "client": batonpass.Client, "test": Harness, "model": testing.ScriptedModel}
SOURCE = ("batonpass", "workflows", "activities", "examples", "benchmarks", "tests/support")
OTHER_PROJECTS = {
    *("ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "GROQ_API_KEY", "AWS_DEFAULT_REGION", "OLLAMA_CONTEXT_LENGTH"),
    *("TEMPORAL_NAMESPACE", "TEMPORAL_API_KEY", "pg_dump", "openai_logprobs", "whsec_", "NUM_HISTORY_SHARDS"),
    *("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "OPENAI_API_VERSION"),
    *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
}
OTHER_PROJECTS |= {"_2fa", "tool_1a2b3c4d"}
NO_MODULES = {"batonpass.call", "batonpass.run.id", "batonpass.status"}  # An activity, and attributes of spans.
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def words():
    paths = [path for folder in SOURCE for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".js", ".mjs")]
    texts = [path.read_text() for path in paths]
    found = set(re.findall(r"\w+", " ".join(texts)))
    return found | {re.sub("(?i)^batonpass_", "", word) for word in found}


def unknown_in_command(line):
    command = typer.main.get_command(cli.app)
    words = re.sub(r"'.*'|#.*|\|.*", "", line).replace("[", " ").split()[1:]
    while words and not words[0].startswith("-") and hasattr(command, "commands"):
        if (command := command.commands.get(word := words.pop(0))) is None:
            return [word]
    options = {option for parameter in command.params for option in parameter.opts} | {"--help"}
    flags = re.findall(r"--[\w-]+", " ".join(words))
    return [] if command.name == "temporal" else [flag for flag in flags if flag not in options]


def unknown_in_code(code):
    unknown = []
    for owner, member, arguments in re.findall(r"(?<![\w./])(\w+)(?:\.(\w+))?(?:\(([^()]*)\))?", code):
        if (thing := (PUBLIC | INSTANCES if member else PUBLIC).get(owner)) is None:
            continue
        if member and not hasattr(thing, member):
            unknown += [] if member in inspect.get_annotations(thing) else [f"{owner}.{member}"]
        elif arguments:
            called = getattr(thing, member) if member else thing
            takes = inspect.signature(called.__init__ if inspect.isclass(called) else called).parameters
            if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in takes.values()):
                unknown += [f"{owner}({name}=)" for name in re.findall(r"(\w+)=", arguments) if name not in takes]
    return unknown


def test_wrong_names_are_noticed():
    assert unknown_in_code("memory.file, Review(under=1), memory.read_file(user)") == ["memory.file", "Review(under=)"]
    assert unknown_in_command("batonpass memory shw") == ["shw"]
    assert unknown_in_command("batonpass show RUN --prompt") == ["--prompt"]


@each_page
def test_commands_and_their_options_exist(page):
    lines = [*spans(page), *"\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()]
    assert [name for line in lines if line.startswith("batonpass ") for name in unknown_in_command(line)] == []


@each_page
def test_methods_and_their_arguments_exist(page):
    ours = [span for span in spans(page) if not re.search(r"capabilities=|known\.tools", span)]  # Others' `Agent`.
    assert [name for span in ours for name in unknown_in_code(span)] == []


@each_page
def test_settings_exist(page):
    named = re.findall(r"BATONPASS_([A-Z_]*[A-Z])\b(?!_)", page.read_text())
    known = {*Settings.model_fields, "log_level", "model_cheap"}
    assert [name for name in named if name.lower() not in known] == []


@each_page
def test_modules_and_files_exist(page):
    for span in spans(page):
        if re.fullmatch(r"(batonpass|benchmarks)(\.[a-z]\w+)+", span) and span not in NO_MODULES:
            assert find_spec(span), span
        elif re.fullmatch(r"\w+/[\w/]+\.(py|pyi|html)", span) and f"as `{span}`" not in page.read_text():
            assert (ROOT / span).exists() or (ROOT / "batonpass" / span).exists(), span


@each_page
def test_other_names_are_in_the_source(page, words):
    in_examples = set(re.findall(r"\w+", " ".join(blocks(page, "python"))))
    settings = {tail for name in Settings.model_fields for tail in (name.upper(), name.upper().partition("_")[2])}
    names = [found[1] for span in spans(page) if (found := re.fullmatch(r"(\w+)(=.*|\(.*\))?", span))]
    named = [
        name.removesuffix("_total")
        for name in names
        if not re.match("test_|BATONPASS_", name) and re.search("_|[a-z][A-Z]", name)
    ]
    assert set(named) - words - in_examples - settings - OTHER_PROJECTS == set()
