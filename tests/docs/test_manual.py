"""Every YAML block in the manual is valid, and every command in it is run, or at least exists.

A YAML block is a configuration or some keys of one, unless it is a Kubernetes manifest or its first line is a comment
that names `values.yaml` or a file in `agents.d/`. Blocks marked `text` are not checked.
"""

import json
import re
import shlex
import subprocess
import textwrap

import click
import jsonschema
import kubernetes_validate
import pytest
import yaml
from click.testing import CliRunner

from gateway.cli import main
from gateway.config.document import Document
from gateway.config.loading import ConfigError, load
from gateway.config.values import Source
from tests.support.processes import ROOT

CHART = ROOT / "deploy/helm/a2a-gateway"
ISSUERS = {"issuers": [{"issuer": "https://id.example.com", "audience": "a2a-gateway"}]}


def blocks(*languages):
    return [
        pytest.param(found["language"], textwrap.dedent(found["text"]), id=f"{page.name}:{line}")
        for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
        for found in re.finditer(r"^ *```(?P<language>\w*)\n(?P<text>.*?)^ *```$", page.read_text(), re.S | re.M)
        if found["language"] in languages and (line := found.string.count("\n", 0, found.start()) + 1)
    ]


def check_configuration(shown, folder):
    auth = shown.get("auth", {})
    whole = {"auth": auth, **shown}
    if not auth.keys() & {"anonymous", "issuers", "api_keys"}:
        whole["auth"] = ISSUERS | auth
        whole["defaults"] = {"scopes": []} | shown.get("defaults", {})
    if "agents_dir" in shown:
        whole["agents_dir"] = "."
    elif "agents" not in shown:
        whole["agents"] = {shown.get("default_agent", "a"): {"url": "http://a", "scopes": []}}
    (folder / "config.yaml").write_text(yaml.safe_dump(whole))
    loaded = load(folder / "config.yaml", {}, Source(folder, secrets=False))
    assert not loaded.problems
    # Whether a rule can match depends on who may call, so it is judged only where the block says that.
    assert not (whole["auth"] is auth and loaded.warnings)


def merged(defaults, given):
    if not (isinstance(defaults, dict) and isinstance(given, dict)):
        return given
    return defaults | {key: merged(defaults.get(key), value) for key, value in given.items()}


def check_yaml(text, folder):
    title = text.partition("\n")[0] if text.startswith("#") else ""
    documents = list(yaml.safe_load_all(text))
    if documents[0].keys() >= {"apiVersion", "kind"}:
        for manifest in documents:
            kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), strict=True)
    elif "values.yaml" in title:
        values = merged(yaml.safe_load((CHART / "values.yaml").read_text()), documents[0])
        jsonschema.validate(values, json.loads((CHART / "values.schema.json").read_text()))
    else:
        assert not Document(text.encode(), {}, use_standins=True).findings
        check_configuration({"agents": documents[0]} if "agents.d/" in title else documents[0], folder)


def commands(language, text):
    """The words of each simple command, without its redirections."""
    lines = iter(
        re.sub(r"<<-? ?['\"]?(\w+)['\"]?(.*)\n(?:.*\n)*?\1\n", r"\2\n", text).replace("\\\n", " ").splitlines()
    )
    for line in lines:
        if language == "console" and not line.startswith("$ "):
            continue
        line = line.removeprefix("$ ")
        while (words := split(line)) is None:
            line += "\n" + next(lines)
        if language == "console":
            subprocess.run(["bash", "-n"], input=line, text=True, check=True)
        command = []
        for word in [*words, ";"]:
            if word.strip("();|&<>"):
                command.append(word)
            elif command:
                yield command
                command = []


def split(line):
    """None while a quote is open."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return None


def check_gateway_command(arguments, *, has_secrets):
    command, rest = main, list(arguments)
    while isinstance(command, click.Group) and rest and not rest[0].startswith("-"):
        command = command.commands[rest.pop(0)]
    if not {"--help", "--version"} & set(rest):
        try:
            context = command.make_context(command.name, rest)
        except click.BadParameter as error:
            # A placeholder, or a file of the reader's, cannot be judged.
            if isinstance(error, click.MissingParameter) or not re.search(r"\$|exist|No such file", error.message):
                raise
            return
        if command.name == "validate" and (ROOT / context.params["path"]).is_file():
            arguments = arguments if has_secrets else [*arguments, "--no-secrets"]
        elif command.name != "keygen":
            return
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output


def check_commands(language, text):
    if language != "console":
        subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    for words in commands(language, text):
        for word in words:
            if re.fullmatch(r"(deploy|examples|scripts|tests|benchmarks)/[\w./-]*", word):
                assert (ROOT / word).exists(), word
        while words and re.match(r"\w+=", words[0]):
            words = words[1:]
        if words[:1] == ["kubectl"] and "--" in words:
            words = words[words.index("--") + 1 :]
        if words and words[0].rpartition("/")[2] == "a2a-gateway":
            check_gateway_command(words[1:], has_secrets="export " not in text)
        elif words[:1] == ["make"]:
            targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
            assert {word for word in words[1:] if not re.match(r"-|\w+=", word)} <= set(targets)


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(("language", "text"), blocks("yaml", "yml"))
def test_yaml_is_valid(language, text, tmp_path):
    check_yaml(text, tmp_path)


@pytest.mark.parametrize(("language", "text"), blocks("sh", "bash", "shell", "console"))
def test_commands_work(language, text):
    check_commands(language, text)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("agents: {a: {url: 'http://a', qouta: {}}}", ConfigError),
        ("# agents.d/a.yaml\na: {url: nowhere}", ConfigError),
        ("listen: a:1\nlisten: a:2", AssertionError),
        ("auth: {api_keys: []}\ndefaults: {allow: {issuers: x}}", AssertionError),
        ("# values.yaml\nimage: 5", jsonschema.ValidationError),
        ("apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndatta: {}", kubernetes_validate.ValidationError),
    ],
)
def test_wrong_yaml_would_be_noticed(text, error, tmp_path):
    with pytest.raises(error):
        check_yaml(text, tmp_path)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("true && a2a-gateway vaildate", KeyError),
        ("A=1 a2a-gateway serve \\\n --conf x", click.NoSuchOption),
        ("kubectl exec x -- a2a-gateway check", click.MissingParameter),
        ("a2a-gateway validate --config pyproject.toml", AssertionError),
        ("make nothing", AssertionError),
        ("kubectl apply -f deploy/nothing.yaml", AssertionError),
        ("curl 'open", subprocess.CalledProcessError),
    ],
)
def test_a_wrong_command_would_be_noticed(text, error):
    with pytest.raises(error):
        check_commands("sh", text)
