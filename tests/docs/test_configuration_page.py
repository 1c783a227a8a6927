import re
import shlex

from click.testing import CliRunner

from gateway.cli import main
from gateway.config.agent import Agent
from gateway.config.loading import load_config
from gateway.upstream.endpoints import choose_endpoint
from gateway.upstream.upstream import Upstream
from tests.support.processes import ROOT


def test_the_team_file_is_loaded_and_checked_as_the_page_shows(tmp_path, monkeypatch):
    page = (ROOT / "docs/configuration.md").read_text()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agents.d").mkdir()
    for name, text in re.findall(r"```yaml\n(?=# (\S+)\n)(.*?)```", page, re.S):
        (tmp_path / name).write_text(text)
    command, shown = re.search(r"```console\n\$ a2a-gateway (.*?)\n(.*?)```", page, re.S).groups()
    assert CliRunner().invoke(main, shlex.split(command)).output == "gateway.yaml is valid: 1 agent\n"
    assert load_config(tmp_path / "gateway.yaml", {"REVENUE_KEY": "k"}).agents["revenue"].timeouts.reply == 60

    with (tmp_path / "agents.d/finance.yaml").open("a") as file:
        file.write("  allow: {issuers: [https://id.example.org]}\n")
    result = CliRunner().invoke(main, shlex.split(command))
    assert (result.exit_code, result.output) == (2, shown)


async def test_calls_go_where_the_table_of_interfaces_says():
    page = (ROOT / "docs/configuration.md").read_text()
    url = re.search(r"With `url: (\S+)`:", page)[1]
    rows = re.findall(r"^\| (`http.*?) \| `(http\S+)` \|", page, re.M)
    upstream = Upstream(Agent.model_validate({"url": url}), None, None)
    assert len(rows) == 4
    for declared, expected in rows:
        for it in re.findall(r"`(\S+)`", declared):
            interface = {"url": it, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            endpoint = choose_endpoint(upstream, "a", {"capabilities": {}, "supportedInterfaces": [interface]})
            assert f"http://agent:8000{endpoint.target}" == expected
