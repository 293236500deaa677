"""DBOS and LangGraph, each on SQLite with every step written before the next begins."""

from contextlib import asynccontextmanager
from typing import TypedDict
from uuid import uuid4


@asynccontextmanager
async def dbos(_temporal, folder):
    from dbos import DBOS

    @DBOS.step()
    async def step(text):
        return "ok"

    @DBOS.workflow()
    async def job(text):
        for _ in range(4):
            text = await step(text)

    DBOS(config={"name": "speed", "system_database_url": f"sqlite:///{folder}/dbos.db", "log_level": "ERROR"})
    DBOS.launch()
    yield lambda: job("go")


class State(TypedDict):
    text: str


@asynccontextmanager
async def langgraph(_temporal, folder):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph

    async def step(_state):
        return {"text": "ok"}

    async def run():
        await graph.ainvoke({"text": "go"}, {"configurable": {"thread_id": uuid4().hex}}, durability="sync")

    async with AsyncSqliteSaver.from_conn_string(f"{folder}/graph.db") as saver:
        graph = StateGraph(State).add_sequence([(f"a{n}", step) for n in range(4)]).add_edge(START, "a0").compile(saver)
        yield run
