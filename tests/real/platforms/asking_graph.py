"""LangGraph's server, with a graph that asks for approval before it answers."""

import sys

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from langgraph_api.cli import run_server


async def ask(_):
    return {"messages": [{"role": "assistant", "content": f"Approved: {interrupt('Approve?')}"}]}


graph = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()

if __name__ == "__main__":
    run_server(port=int(sys.argv[1]), graphs={"ask": f"{__file__}:graph"}, disable_persistence=True)
