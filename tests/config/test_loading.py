import datetime
import json
import runpy

import jsonschema
import pytest
import yaml

from gateway.config.loading import ConfigError, load_config
from tests.support.processes import ROOT

OPEN = "auth: {anonymous: true}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, **environment):
        path = tmp_path / "gateway.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, environment)

    return load


def problems(load, text):
    with pytest.raises(ConfigError) as raised:
        load(text)
    return [line.partition("gateway.yaml:")[2] for line in str(raised.value).splitlines()]


def test_every_problem_is_told_at_once_with_its_line_and_remedy(load):
    text = """\
listen: 80
auth:
  issuers:
    - {issuer: "http://id.example", audience: a}
defaults: {timeouts: {reply: 5s}}
default_agent: c
agents:
  a:
    url: ${MISSING}
    scopes: []
    rate_limit: {per_minut: 5}
    replicas: [pod-1]
  b: {url: "https://b.example", credentials: {type: bearer}}
  b: {}
"""
    assert problems(load, text) == [
        "1: listen: write HOST:PORT, such as 127.0.0.1:8080 or 0.0.0.0:8080",
        "4: auth.issuers.0.issuer: use https: plain http is accepted only on loopback",
        "5: defaults.timeouts.reply: write a number of seconds, without a unit",
        "6: default_agent: names no agent; choose from: a, b",
        "9: agents.a.url: the variable MISSING is not set; set it, or write ${MISSING:-default}",
        "11: agents.a.rate_limit.per_minut: is not a known key; did you mean `per_minute`?",
        "12: agents.a.replicas.0: write a full URL in ASCII without spaces, such as https://agent.example.com/a2a",
        "13: agents.b.credentials.token: is required; add it",
        "13: agents.b.scopes: is required; list the scopes that a caller needs, or write [] to admit any",
        "14: agents.b: is also set on line 13; keep one",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "auth: is required"),
        (OPEN + "agents:\n  a:\n    url: http://a\n    audience:\n    # - x", "5: agents.a.audience: has no value"),
        (OPEN + "agents: {a: {url: 'http://a', allow: {clients: null}}}", "[] to admit nobody"),
        *((f"admin:\n  token: {it}", "write a variable as") for it in ("${K:?x}", "$KEY", "!ENV K", "${U:-${H}}")),
        (OPEN + "agents: {a: {url: 'http://a/.well-known/agent-card.json'}}", "is the card's address"),
        (OPEN + "agents: {rate_limit: {per_minute: 5}}", "per_minute: is not a known key; remove it"),
        ("rate_limit: {per_minute: 5}", "belongs under an agent"),
        ("redis: redis://r", "keys such as url"),
        ("push: {allow_hosts: ['*.example.com']}", "a host alone"),
        ("listen: a:1\nadmin: {listen: 'a:1'}", "a port of its own"),
        ("a: 1\nb:\xa02\nc: 3", "no-break space on line 2"),
        ("a: 1\n---\nb: 2", "a second document"),
        ("a: *nothing", "an alias has no anchor"),
        pytest.param("a: " + "[" * 100, "nests or repeats", id="deep"),
        ("- a", "write a section"),
        ("a:\n\tb: 1", "2: is not valid YAML"),
        (b"a: \xff\xfe\x00", "save it as UTF-8"),
        ("a: &a [*a]", "nests or repeats"),
        ("auth: {}\nagents: {a: {url: 'http://a'}}", "anonymous: true"),
        (OPEN + "agents: {a: {url: 'http://a', scopes: [x]}}", "anonymous callers cannot be checked"),
        (OPEN + "agents: {'*': {url: 'http://a/'}}", "put {id} in the path"),
        (OPEN + "agents: {'*': {url: 'http://{id}.example/{id}'}}", "only in the path"),
        (OPEN + "agents: {a: {url: 'http://a', version: 1.10}}", "must be 'auto'"),
        (OPEN + "agents: {a: {url: 'http://a', version: 0.2, binding: rest}}", "needs a 0.3 or 1.0 upstream"),
        (OPEN, "agents: is required"),
        (OPEN + "agents: {a: {url: 'http://a', sunset: {0.3: {date: 01/02/2027}}}}", "year-month-day"),
        (OPEN + "agents: {a: {url: 'http://a', sunset: {1.0: {date: 2027-01-02}}}}", "must be '0.3'"),
        (OPEN + "agents: {a: {url: 'http://a', hooks: [{use: 'a:B', wiht: {}}]}}", "did you mean `with`"),
        (OPEN + "agents: {a: {url: 'http://a', clients: {c: {quota: {per_day: 1}}}}}", "per_day: is not a known key"),
        (OPEN + "agents: {a: {url: 'http://a', headers: {forward: [Cookie]}}}", "caller's secrets"),
        (OPEN + "agents: {a: {url: 'http://a', headers: {set: {X_Gateway_Caller: x}}}}", "writes this header itself"),
        (OPEN + "agents: {a: {url: 'http://a', tls: {ca_file: gateway.yaml}}}", "give PEM files"),
        (OPEN + "agents: {a: {url: 'http://a', credentials: {type: bearer, token: {file: none}}}}", "cannot read"),
    ],
)
def test_a_wrong_file_names_its_cause(load, text, expected):
    assert expected in "\n".join(problems(load, text))


@pytest.mark.parametrize("proxy", ["http://me:hunter2#@proxy:1", "http://me:hunter2@proxy:99999"])
def test_a_proxy_url_that_cannot_be_parsed_is_refused_without_its_password(load, proxy):
    [found] = problems(load, OPEN + f"agents: {{a: {{url: 'http://a', proxy_url: '{proxy}'}}}}")
    assert "proxy_url: use a port below 65536, and percent-encode" in found
    assert "hunter2" not in found


def test_no_secret_is_echoed(load):
    text = OPEN + "redis: {url: 'http://:hunter2@r'}\nagents: {a: {url: 'http://u:hunter2@a', proxy_url: hunter2}}"
    assert len(found := problems(load, text)) == 3
    assert "hunter2" not in str(found)
    assert "hunter2" not in repr(load(OPEN + "agents: {a: {url: 'http://a', headers: {set: {K: hunter2}}}}"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_write_it_reads_like_a_clean_one(load, encoding):
    text = "auth: {anonymous: Yes}\nagents:\n  no: &a {url: 'http://a', version: 1.0, isolation: off}\n"
    text += "  010: {<<: *a, version: 0.3.0, rate_limit: {per_minute: 010}}\n"
    agents = load(text.replace("\n", "\r\n").encode(encoding)).agents
    assert (agents["no"].version, agents["no"].isolation.enabled) == ("1.0", False)
    assert (agents["010"].url, agents["010"].version, agents["010"].rate_limit.per_minute) == ("http://a", "0.3", 10)


def test_variables_are_expanded_after_parsing_and_secrets_come_from_files(load, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbffrom-file\r\n")
    text = OPEN + "agents:\n  a:\n    url: ${URL:-http://a}\n    headers:\n      set:\n"
    text += "        A: ${ODD}\n        B: {file: key}\n        C: $${ODD}\n"
    agent = load(text, ODD="x: {y} # ${z}", URL="").agents["a"]
    assert agent.url == "http://a"
    assert [it.get_secret_value() for it in agent.headers.set.values()] == ["x: {y} # ${z}", "from-file", "${ODD}"]


def test_defaults_fill_only_the_keys_that_an_agent_does_not_set(load):
    text = OPEN + "defaults: {timeouts: {reply: 7}}\nagents: {a: {url: 'http://a'}, b: {url: 'http://b', timeouts: {}}}"
    assert [agent.timeouts.reply for agent in load(text).agents.values()] == [7, 300]


def test_a_hook_gets_numbers_and_booleans_and_a_sunset_its_day(load):
    text = OPEN + "agents:\n  a:\n    url: http://a\n    sunset: {0.3: {date: 2027-06-30}}\n    hooks:\n"
    text += "    - {use: 'a.b:C', with: {n: 5, f: [0.5], b: no, q: '5', zip: 010, key: '${KEY}', none: null}}"
    agent = load(text, KEY="123").agents["a"]
    assert agent.hooks[0].options == {
        "n": 5,
        "f": [0.5],
        "b": False,
        "q": "5",
        "zip": "010",
        "key": "123",
        "none": None,
    }
    assert "123" not in repr(agent)
    assert agent.sunset["0.3"].date == datetime.date(2027, 6, 30)


def test_raising_the_bound_on_a_body_makes_room_for_it(load):
    limits = load(OPEN + "limits: {body_bytes: 300Mi}\nagents: {a: {url: 'http://a'}}").limits
    assert (limits.body_bytes, limits.buffered_bytes) == (300 << 20, 1500 << 20)


def test_the_generated_docs_are_current():
    for path, text in runpy.run_path(str(ROOT / "scripts/generate.py"))["pages"]().items():
        assert path.read_text() == text, "run `make generate`"


def test_the_schema_for_editors_takes_our_files_and_refuses_a_misspelling():
    schema = json.loads((ROOT / "docs/config.schema.json").read_text())
    for path in [ROOT / "config.yaml", *(ROOT / "examples").glob("*.yaml")]:
        jsonschema.validate(document := yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"lisen": "127.0.0.1:1"}, schema)
