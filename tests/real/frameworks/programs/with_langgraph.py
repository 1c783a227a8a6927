"""The server that `langgraph dev` runs. It loads this file again, for the graph."""

import script
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from langgraph_api.cli import run_server


async def scripted(state):
    heard = [it.text for it in state["messages"] if it.type == "human"]
    if heard[-1] == "ask me":
        heard = [str(interrupt("May I?"))]
    return {"messages": [{"role": "assistant", "content": await script.answer(heard)}]}


graph = StateGraph(MessagesState).add_node(scripted).add_edge(START, "scripted").compile()

if __name__ == "__main__":
    run_server(
        port=script.PORT, graphs={"scripted": f"{__file__}:graph"}, disable_persistence=True, n_jobs_per_worker=8
    )
