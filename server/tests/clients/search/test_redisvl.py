"""RedisVL: a shop's catalogue, and the parts of a chat application."""

import asyncio

import pytest
import redis
from conftest import eventually
from embedding import DIMENSIONS, distance, embed
from redis.commands.search import reducers
from redis.commands.search.aggregation import AggregateRequest, Desc
from redisvl.extensions.cache.llm import SemanticCache
from redisvl.extensions.message_history import MessageHistory, SemanticMessageHistory
from redisvl.extensions.router import Route, SemanticRouter
from redisvl.index import AsyncSearchIndex, SearchIndex
from redisvl.query import (
    AggregateHybridQuery,
    CountQuery,
    FilterQuery,
    HybridQuery,
    TextQuery,
    VectorQuery,
    VectorRangeQuery,
)
from redisvl.query.filter import Geo, GeoRadius, Num, Tag, Text
from redisvl.redis.utils import array_to_buffer
from redisvl.utils.vectorize import CustomVectorizer

OSLO, LIMA = "10.75,59.91", "-77.04,-12.05"
PRODUCTS = {
    "boot": ("waterproof leather hiking boot", "shoes", "north & co.", 120, OSLO),
    "sandal": ("light leather sandal", "shoes", "sol-mar", 35, LIMA),
    "runner": ("light trail running shoe with a grippy sole", "shoes", "sol-mar", 90, LIMA),
    "tent": ("light waterproof tent for long hiking trips", "camping", "north & co.", 300, OSLO),
    "stove": ("compact gas stove", "camping", None, 45, OSLO),
    "map": ("waterproof map", "books", None, 12.5, LIMA),
}
QUESTION = "light waterproof hiking boot"
DISTANCES = {sku: distance(QUESTION, product[0]) for sku, product in PRODUCTS.items()}
NEAREST = sorted(DISTANCES, key=DISTANCES.get)


@pytest.fixture(params=[("hash", "flat"), ("json", "hnsw")], ids="-".join)
def catalogue(request, url):
    storage, algorithm = request.param
    vector = {"dims": DIMENSIONS, "algorithm": algorithm, "distance_metric": "cosine"}
    schema = {
        "index": {"name": "catalogue", "prefix": "product", "storage_type": storage},
        "fields": [
            {"name": "sku", "type": "tag"},
            {"name": "about", "type": "text"},
            {"name": "aisle", "type": "tag"},
            {"name": "brand", "type": "tag", "attrs": {"index_missing": True}},
            {"name": "price", "type": "numeric", "attrs": {"sortable": True}},
            {"name": "depot", "type": "geo"},
            {"name": "vector", "type": "vector", "attrs": vector},
        ],
    }

    def record(sku):
        fields = zip(("about", "aisle", "brand", "price", "depot"), PRODUCTS[sku])
        vector = embed(PRODUCTS[sku][0])
        return {
            "sku": sku,
            "vector": array_to_buffer(vector, "float32") if storage == "hash" else vector,
            **{name: value for name, value in fields if value is not None},
        }

    index = SearchIndex.from_dict(schema, redis_url=url)
    index.create()
    index.load(map(record, PRODUCTS), id_field="sku")
    return index


def skus(rows):
    return [row["sku"] for row in rows]


def column(rows, name):
    return [float(row[name]) for row in rows]


def near(numbers):
    return pytest.approx(list(numbers), abs=1e-5)


def test_filters(catalogue):
    for condition, cheapest_first in [
        (Tag("brand") == "north & co.", "boot tent"),
        (Tag("aisle") == ["books", "camping"], "map stove tent"),
        (Tag("brand") != "sol-mar", "map stove boot tent"),
        (Tag("brand").is_missing(), "map stove"),
        (Num("price") == 12.5, "map"),
        (Num("price").between(35, 120, inclusive="neither"), "stove runner"),
        (Text("about") == "leather sandal", "sandal"),
        (Text("about") % "hike", "boot tent"),
        (Text("about") % "water*", "map boot tent"),
        (Text("about") % "%stive%", "stove"),
        (Geo("depot") == GeoRadius(10.7, 59.9, 20, "km"), "stove boot tent"),
        (
            (Tag("aisle") == "shoes") & (Num("price") < 100) | (Num("price") > 200),
            "sandal runner tent",
        ),
    ]:
        expected = cheapest_first.split()
        rows = catalogue.query(FilterQuery(condition, ["sku"], sort_by="price"))
        assert skus(rows) == expected, str(condition)
        assert catalogue.query(CountQuery(condition)) == len(expected)

    everything = FilterQuery(return_fields=["sku"], sort_by=("price", "DESC"))
    pages = [skus(page) for page in catalogue.paginate(everything, page_size=4)]
    assert pages == [["tent", "boot", "runner", "stove"], ["sandal", "map"]]


def test_vector_and_range_queries(catalogue):
    asked = embed(QUESTION), "vector", ["sku"]
    nearest = VectorQuery(*asked, num_results=4)
    cheap = VectorQuery(*asked, filter_expression=Num("price") < 50, num_results=2)
    within = VectorRangeQuery(*asked, distance_threshold=0.5)
    shoes_within = VectorRangeQuery(*asked, Tag("aisle") == "shoes", distance_threshold=0.75)

    rows = catalogue.query(nearest)
    assert skus(rows) == NEAREST[:4] == ["boot", "tent", "map", "sandal"]
    assert column(rows, "vector_distance") == near(DISTANCES[sku] for sku in NEAREST[:4])
    batch = catalogue.batch_query([cheap, within, shoes_within])
    assert list(map(skus, batch)) == [["map", "sandal"], ["boot", "tent"], ["boot", "sandal"]]


def test_text_and_hybrid_queries(catalogue):
    # Both words come first. Of the texts with one, the rarer word wins, and then the shorter text.
    words = "waterproof leather"
    ranked = catalogue.query(TextQuery(words, "about", return_fields=["sku"]))
    assert skus(ranked) == ["boot", "sandal", "map", "tent"]
    text_scores = dict(zip(skus(ranked), column(ranked, "score")))
    asked = words, "about", embed(QUESTION), "vector"

    def blend(sku):
        return 0.3 * text_scores.get(sku, 0) + 0.7 * (1 - DISTANCES[sku] / 2)

    blended = sorted(PRODUCTS, key=blend, reverse=True)
    rows = catalogue.query(AggregateHybridQuery(*asked, alpha=0.7, return_fields=["sku"]))
    assert skus(rows) == blended
    assert column(rows, "hybrid_score") == near(map(blend, blended))

    options = {"return_fields": ["sku"], "yield_combined_score_as": "fused"}
    rows = catalogue.query(HybridQuery(*asked, combination_method="LINEAR", **options))
    assert skus(rows) == blended
    assert column(rows, "fused") == near(map(blend, blended))

    rows = catalogue.query(HybridQuery(*asked, combination_method="RRF", **options))
    assert rows[0]["sku"] == "boot"
    assert column(rows, "fused")[:2] == near([1 / 61 + 1 / 61, 1 / 62 + 1 / 64])


def test_aggregation(catalogue):
    totals = reducers.count().alias("products"), reducers.sum("price").alias("worth")
    query = AggregateRequest("*").group_by("@aisle", *totals).apply(mean="@worth / @products")
    result = catalogue.aggregate(query.filter("@products > 1").sort_by(Desc("@mean")))
    assert [b" ".join(row) for row in result.rows] == [
        b"aisle camping products 2 worth 345 mean 172.5",
        b"aisle shoes products 3 worth 245 mean 81.6666666667",
    ]


def test_an_index_is_reopened_changed_and_dropped(catalogue, url):
    async def reopen():
        async with await AsyncSearchIndex.from_existing("catalogue", redis_url=url) as index:
            assert index.schema.field_names == catalogue.schema.field_names
            assert index.schema.fields["vector"].attrs.dims == DIMENSIONS
            assert index.schema.fields["price"].attrs.sortable
            return await index.query(VectorQuery(embed(QUESTION), "vector", ["sku"], num_results=2))

    assert skus(asyncio.run(reopen())) == NEAREST[:2]
    assert catalogue.update_by_filter(Tag("aisle") == "shoes", {"price": 1}).processed == 3
    assert catalogue.drop_by_filter(Num("price") < 20).processed == 4
    catalogue.create(overwrite=True)
    assert skus(catalogue.query(FilterQuery(None, ["sku"], sort_by="price"))) == ["stove", "tent"]
    assert catalogue.info()["num_docs"] == 2
    catalogue.delete()
    assert not catalogue.exists()
    assert redis.from_url(url).dbsize() == 0


def test_semantic_cache(url):
    fields = [{"name": "user", "type": "tag"}]
    cache = SemanticCache(
        vectorizer=CustomVectorizer(embed),
        distance_threshold=0.2,
        filterable_fields=fields,
        redis_url=url,
    )

    def answers(prompt, **options):
        return [hit["response"] for hit in cache.check(prompt, num_results=5, **options)]

    key = cache.store("when does the shop open", "At nine.", filters={"user": "ada@example.com"})
    cache.store("when does the shop open today", "At ten.", filters={"user": "bo"})
    assert answers("When does the shop open?") == ["At nine.", "At ten."]
    assert answers("when does the shop open", filter_expression=Tag("user") == "bo") == ["At ten."]
    assert answers("where is my parcel") == []
    cache.update(key, response="At eight.", metadata={"checked": True})
    [hit] = asyncio.run(cache.acheck("when does the shop open"))
    assert (hit["response"], hit["metadata"]) == ("At eight.", {"checked": True})
    cache.expire(key, 1)
    eventually(lambda: answers("when does the shop open") == ["At ten."])
    cache.clear()
    assert answers("when does the shop open") == []


def test_message_history(url):
    plain = MessageHistory("plain", "visit-1", redis_url=url)
    semantic = SemanticMessageHistory(
        "semantic", "visit-1", vectorizer=CustomVectorizer(embed), redis_url=url
    )
    talk = ["is the tent waterproof", "yes fully", "does the stove burn gas", "only butane"]
    for history in plain, semantic:
        for role, content in zip(["user", "assistant"] * 2, talk):
            history.add_message({"role": role, "content": content})
        history.add_message({"role": "user", "content": "is the tent heavy"}, session_tag="visit-2")
        assert history.get_recent(top_k=3, as_text=True) == talk[1:]
        assert history.get_recent(as_text=True, role="user") == talk[::2]
        history.drop()
        assert [message["content"] for message in history.messages] == talk[:3]
        assert history.count("visit-2") == 1
    assert semantic.get_relevant("is the tent waterproof too", as_text=True) == talk[:1]


def test_router(url):
    routes = [
        Route(
            name="returns",
            references=["return my order", "refund my order"],
            distance_threshold=0.6,
        ),
        Route(
            name="delivery", references=["track my parcel", "late parcel"], distance_threshold=0.6
        ),
    ]
    router = SemanticRouter("desk", routes, CustomVectorizer(embed), redis_url=url)
    question = "refund my order please"
    match = router(question)
    assert match.name == "returns"
    mean = sum(distance(question, reference) for reference in routes[0].references) / 2
    assert match.distance == pytest.approx(mean, abs=1e-5)
    matches = router.route_many("track my late parcel order", max_k=2)
    assert [match.name for match in matches] == ["delivery", "returns"]
    assert router("courier lost").name is None
    router.add_route_references("delivery", ["courier lost it"])
    assert router("courier lost").name == "delivery"
    assert len(router.get_route_references("delivery")) == 3
    router.remove_route("returns")
    assert router(question).name is None
