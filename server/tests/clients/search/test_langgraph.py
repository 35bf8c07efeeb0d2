"""LangGraph: an order that waits for approval, and what is remembered of its customer."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from embedding import DIMENSIONS, distance, embed_all
from langgraph.checkpoint.redis import AsyncRedisSaver, RedisSaver, ShallowRedisSaver
from langgraph.graph import START, StateGraph
from langgraph.store.redis import AsyncRedisStore, RedisStore
from langgraph.types import Command, interrupt

INDEX = {"dims": DIMENSIONS, "embed": embed_all, "fields": ["text"]}
MEMORIES = {
    "drink": {"text": "likes green tea", "kind": "taste"},
    "food": {"text": "likes rye bread with green olives", "kind": "taste"},
    "home": {"text": "lives by the harbour", "kind": "fact"},
}
ADA, BO = ("customers", "ada"), ("customers", "bo")
QUOTED = ["ordered", "priced", "reserved"]
# What each checkpoint of an approved order was about to run, newest first.
HISTORY = [(), ("ship",), ("approve",), ("price", "reserve"), (START,)]
# Otherwise the saver stores a checkpoint and its interrupt in two threads, and the first can hide the second.
IN_TURN = {"durability": "sync"}


class Order(TypedDict):
    log: Annotated[list[str], operator.add]


def workflow(checkpointer):
    graph = StateGraph(Order)
    graph.add_node("price", lambda _: {"log": ["priced"]})
    graph.add_node("reserve", lambda _: {"log": ["reserved"]})
    graph.add_node("approve", lambda _: {"log": [interrupt("Approve?")]})
    graph.add_node("ship", lambda _: {"log": ["shipped"]})
    for step in "price", "reserve":
        graph.add_edge(START, step).add_edge(step, "approve")
    graph.add_edge("approve", "ship")
    return graph.compile(checkpointer)


def thread(name):
    return {"configurable": {"thread_id": name}}


def keys(items):
    return [item.key for item in items]


@pytest.mark.parametrize("kind", [RedisSaver, ShallowRedisSaver])
def test_an_interrupted_graph_resumes_on_another_connection(kind, url):
    first, second = thread("order:1/a"), thread("order-2")
    with kind.from_conn_string(url) as saver:
        saver.setup()
        for order in first, second:
            paused = workflow(saver).invoke({"log": ["ordered"]}, order, **IN_TURN)
            assert paused["log"] == QUOTED
    with kind.from_conn_string(url) as saver:
        saver.setup()
        graph = workflow(saver)
        assert [pause.value for pause in graph.get_state(first).interrupts] == ["Approve?"]
        assert graph.invoke(Command(resume="yes"), first, **IN_TURN) == {
            "log": [*QUOTED, "yes", "shipped"]
        }
        saver.delete_thread("order:1/a")
        assert graph.get_state(first).values == {}
        assert graph.get_state(second).next == ("approve",)


def test_history_and_forks(url):
    order = thread("order-1")
    with RedisSaver.from_conn_string(url) as saver:
        saver.setup()
        graph = workflow(saver)
        graph.invoke({"log": ["ordered"]}, order, **IN_TURN)
        graph.invoke(Command(resume="yes"), order, **IN_TURN)
        history = list(graph.get_state_history(order))
        assert [state.next for state in history] == HISTORY
        assert [state.next for state in graph.get_state_history(order, limit=2)] == HISTORY[:2]
        inputs = graph.get_state_history(order, filter={"source": "input"})
        assert [state.next for state in inputs] == HISTORY[-1:]
        fork = graph.update_state(history[1].config, {"log": ["wrapped"]}, as_node="approve")
        assert graph.invoke(None, fork, **IN_TURN) == {
            "log": [*QUOTED, "yes", "wrapped", "shipped"]
        }


def test_concurrent_async_graphs(url):
    async def run(graph, name):
        order = thread(name)
        paused = await graph.ainvoke({"log": ["ordered"]}, order, **IN_TURN)
        assert [pause.value for pause in paused["__interrupt__"]] == ["Approve?"]
        assert await graph.ainvoke(Command(resume=name), order, **IN_TURN) == {
            "log": [*QUOTED, name, "shipped"]
        }
        assert [state.next async for state in graph.aget_state_history(order)] == HISTORY

    async def main():
        async with AsyncRedisSaver.from_conn_string(url) as saver:
            await asyncio.gather(*(run(workflow(saver), f"order-{n}") for n in range(4)))
            await saver.adelete_thread("order-0")
            left = {saved.config["configurable"]["thread_id"] async for saved in saver.alist(None)}
            assert left == {"order-1", "order-2", "order-3"}

    asyncio.run(main())


def test_store(url):
    with RedisStore.from_conn_string(url, index=INDEX) as store:
        store.setup()
        for key, memory in MEMORIES.items():
            store.put(ADA, key, memory)
        store.put(BO, "drink", {"text": "green tea"})
        assert store.get(ADA, "home").value == MEMORIES["home"]
        assert sorted(store.list_namespaces(prefix=("customers",))) == [ADA, BO]
        assert keys(store.search(ADA, filter={"kind": "fact"})) == ["home"]

        found = store.search(ADA, query="green tea", limit=2)
        assert keys(found) == ["drink", "food"]
        similarities = [1 - distance("green tea", item.value["text"]) for item in found]
        assert [item.score for item in found] == pytest.approx(similarities, abs=1e-5)

        store.put(ADA, "drink", {"text": "prefers coffee"})
        assert keys(store.search(ADA, query="green tea", limit=1)) == ["food"]
        store.delete(ADA, "food")
        assert sorted(keys(store.search(ADA))) == ["drink", "home"]


def test_async_store(url):
    async def main():
        async with AsyncRedisStore.from_conn_string(url, index=INDEX) as store:
            await store.setup()
            await asyncio.gather(*(store.aput(ADA, *memory) for memory in MEMORIES.items()))
            assert (await store.aget(ADA, "home")).value == MEMORIES["home"]
            assert keys(await store.asearch(ADA, query="green tea", limit=2)) == ["drink", "food"]
            assert await store.asearch(BO, query="green tea") == []
            await store.adelete(ADA, "drink")
            assert keys(await store.asearch(ADA, query="green tea", limit=1)) == ["food"]

    asyncio.run(main())
