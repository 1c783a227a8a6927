"""Records are found by these scopes and spellings, so a later release must ask for the same."""

from types import SimpleNamespace

import pytest

from gateway.auth.principal import ANONYMOUS
from gateway.config.schema import Config
from gateway.proxy.agents import Agents
from gateway.proxy.ownership import Ownership

UUID = "0B5E7A10-2C3D-4E5F-8A9B-0C1D2E3F4A5B"
AGENTS = {
    "sales": {"url": "http://sales.test/"},
    "old": {"url": "http://old.test/", "isolation": {"adopt": True}},
    "*": {"url": "http://many.test/{id}"},
}


@pytest.mark.parametrize(
    ("agent_id", "kind", "name", "stored"),
    [
        ("sales", "task", UUID, [("sales", UUID, "sales")]),
        ("sales", "context", f"urn:uuid:{UUID}", [("sales", "0b5e7a102c3d4e5f8a9b0c1d2e3f4a5b", "")]),
        ("sales", "message", " Msg-1", [("sales", "msg-1", "")]),
        ("old", "task", "T-1", [("old", "T-1", "old"), ("#old", "t-1", "")]),
        ("P_1.Hr", "task", "T-1", [("*/p_1.hr", "T-1", "*/p_1.hr")]),
        ("P_1.Hr", "context", "C-1", [("*", "c-1", "")]),
    ],
)
def test_an_id_is_recorded_under_the_names_of_format_1(agent_id, kind, name, stored):
    agents = Agents(Config.model_validate({"auth": {"api_keys": []}, "agents": AGENTS}), session=None)
    link = SimpleNamespace(
        agent=agents.find(agent_id), agent_id=agent_id, exchange=SimpleNamespace(principal=ANONYMOUS)
    )
    references = Ownership(None, link).references(kind, name, claim=True)
    assert [(it.scope, it.id, it.listing) for it in references] == stored
