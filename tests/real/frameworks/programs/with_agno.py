import script
from agno.agent import Agent
from agno.client.a2a import A2AClient
from agno.db.in_memory import InMemoryDb
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.os import AgentOS


def heard(messages):
    """Agno puts a message's data parts on further lines."""
    return [it.content.partition("\n")[0] for it in messages if it.role == "user"]


class Scripted(Model):
    invoke = invoke_stream = _parse_provider_response = _parse_provider_response_delta = None

    async def ainvoke(self, messages, **_):
        return ModelResponse(content=await script.answer(heard(messages)))

    async def ainvoke_stream(self, messages, **_):
        async for token in script.tokens(heard(messages)):
            yield ModelResponse(content=token)


async def converse(url, http, texts, stream):
    """The first text goes by its default protocol, and the others by `json-rpc`, which Agno's own server lacks."""
    client = A2AClient(url)
    options = {"headers": {"Authorization": http.headers["Authorization"]}}
    for text in texts:
        replies = (
            [it async for it in client.stream_message(text, **options)]
            if stream
            else [await client.send_message(text, **options)]
        )
        options["context_id"] = replies[0].context_id
        client = client if url.startswith(script.URL) else A2AClient(url, protocol="json-rpc")
        yield "".join(it.content or "" for it in replies)


agent = Agent(
    id="scripted", model=Scripted(id="scripted"), db=InMemoryDb(), add_history_to_context=True, telemetry=False
)
script.serve(AgentOS(agents=[agent], a2a_interface=True, telemetry=False).get_app(), converse)
