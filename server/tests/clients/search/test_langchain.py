"""LangChain: retrieval, cached answers and chat history."""

import asyncio

import pytest
from embedding import distance, embed, embed_all
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_redis import (
    RedisCache,
    RedisChatMessageHistory,
    RedisSemanticCache,
    RedisVectorStore,
)
from redisvl.query.filter import Num, Tag, Text

NOTES = {
    "rye": ("bake rye bread slowly", "oven/bread.md", 2019),
    "rye-again": ("bake dark rye bread slowly", "oven/bread.md", 2023),
    "buns": ("bake sweet buns", "oven/sweet things.md", 2024),
    "soup": ("serve the soup with toasted bread", "pot/soup.md", 2021),
    "tea": ("steep green tea", "pot/tea.md", 2022),
}
QUESTION = "bake rye bread"


class WordEmbeddings(Embeddings):
    embed_query = staticmethod(embed)
    embed_documents = staticmethod(embed_all)


def texts(documents):
    return [document.page_content for document in documents]


def notes(*ids):
    return [NOTES[id][0] for id in ids]


@pytest.mark.parametrize(("storage", "algorithm"), [("hash", "HNSW"), ("json", "FLAT")])
def test_vector_store(storage, algorithm, url):
    store = RedisVectorStore(
        WordEmbeddings(),
        index_name="notes",
        redis_url=url,
        storage_type=storage,
        indexing_algorithm=algorithm,
        metadata_schema=[{"name": "source", "type": "tag"}, {"name": "year", "type": "numeric"}],
    )
    documents = [
        Document(text, metadata={"source": source, "year": year})
        for text, source, year in NOTES.values()
    ]
    store.add_documents(documents, ids=list(NOTES))

    found, scores = zip(*store.similarity_search_with_score(QUESTION, k=3))
    assert texts(found) == notes("rye", "rye-again", "buns")
    assert scores == pytest.approx([distance(QUESTION, text) for text in texts(found)], abs=1e-5)
    assert found[0].metadata == {"source": "oven/bread.md", "year": 2019}
    for condition, expected in [
        (Tag("source") == "oven/sweet things.md", ["buns"]),
        (Num("year") > 2020, ["rye-again", "buns"]),
        ((Text("text") % "bread") & (Tag("source") != "oven/bread.md"), ["soup"]),
    ]:
        assert texts(store.similarity_search(QUESTION, k=2, filter=condition)) == notes(*expected)

    varied = store.as_retriever(search_type="mmr", search_kwargs={"k": 2, "lambda_mult": 0.3})
    assert texts(varied.invoke(QUESTION)) == notes("rye", "tea")
    assert texts(store.get_by_ids(["tea"])) == notes("tea")
    assert store.delete(["rye"])
    reopened = RedisVectorStore.from_existing_index("notes", WordEmbeddings(), redis_url=url)
    assert texts(asyncio.run(reopened.asimilarity_search(QUESTION, k=1))) == notes("rye-again")


@pytest.mark.parametrize("is_semantic", [False, True])
def test_caches(is_semantic, url):
    cache = (
        RedisSemanticCache(WordEmbeddings(), url, distance_threshold=0.05)
        if is_semantic
        else RedisCache(url)
    )
    model = FakeListChatModel(responses=["1", "2", "3", "4"], cache=cache)
    question = "how long does rye bread bake"
    assert model.invoke(question).content == "1"
    assert model.invoke(question).content == "1"
    assert model.invoke("which green tea suits sweet buns best").content == "2"
    assert model.invoke("How long does rye bread bake?").content == ("1" if is_semantic else "3")
    assert FakeListChatModel(responses=["other"], cache=cache).invoke(question).content == "other"
    cache.clear()
    assert model.invoke(question).content == ("3" if is_semantic else "4")


def test_chat_history(url):
    # The class reads FT.INFO only in the shape that it has in RESP2.
    ada = RedisChatMessageHistory("ada@example.com", url, protocol=2)
    bo = RedisChatMessageHistory("bo-2", url, protocol=2)
    talk = [
        HumanMessage("Is the bread baking?"),
        ToolMessage("oven: 220 °C", tool_call_id="call-1"),
        AIMessage("Yes, for ten more minutes."),
    ]
    for message in talk:
        ada.add_message(message)
    bo.add_user_message("I baked a cake.")
    assert ada.messages == talk
    assert [hit["content"] for hit in ada.search_messages("bake")] == [talk[0].content]
    ada.clear()
    assert (len(ada), len(bo)) == (0, 1)
