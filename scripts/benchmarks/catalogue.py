"""A catalogue of products to search, and the queries that scripts/bench-search times."""

from collections.abc import Callable, Iterator
from itertools import accumulate, product
from random import Random

CREATE = (
    "FT.CREATE products PREFIX 1 product: SCHEMA title TEXT WEIGHT 2 body TEXT "
    "category TAG SORTABLE seller TAG price NUMERIC SORTABLE"
)
SYLLABLES = [first + second for first, second in product("bdfgklmnprstvz", "aiou")]
# In falling order of frequency. Each is its own stem.
WORDS = Random(1).sample(
    ["".join(it) + "k" for it in product(SYLLABLES, repeat=3)], 50_000
)
CATEGORIES = 100
SELLERS = 100_000
PRICES = 100_000


def products(count: int) -> Iterator[str]:
    """Each has 5 and 20 words, whose frequencies follow Zipf's law."""
    random = Random(2)
    weights = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
    for number in range(count):
        words = random.choices(WORDS, cum_weights=weights, k=25)
        yield (
            f"HSET product:{number} title '{' '.join(words[:5])}' body '{' '.join(words[5:])}' "
            f"category c{random.randrange(CATEGORIES)} seller s{random.randrange(SELLERS)} "
            f"price {random.randrange(PRICES)}"
        )


def word(random: Random, rank: int) -> str:
    """One of about this rank. Of 1M products, about 2.2M / rank have it."""
    return WORDS[random.randrange(rank, 2 * rank)]


def prices(random: Random, width: int) -> str:
    low = random.randrange(PRICES - width)
    return f"@price:[{low} ({low + width}]"


def category(random: Random) -> str:
    return f"@category:{{c{random.randrange(CATEGORIES)}}}"


def search(query: str, options: str = "") -> str:
    return f"FT.SEARCH products '{query}' {options} DIALECT 2 TIMEOUT 0"


def aggregate(query: str, steps: str) -> str:
    return f"FT.AGGREGATE products '{query}' {steps} DIALECT 2 TIMEOUT 0"


BY_CATEGORY = "GROUPBY 1 @category REDUCE AVG 1 @price AS mean SORTBY 2 @mean DESC"

QUERIES: dict[str, Callable[[Random], str]] = {
    "A tag of 10 documents": lambda it: search(f"@seller:{{s{it.randrange(SELLERS)}}}"),
    "A tag of 1%": lambda it: search(category(it)),
    "A range of 100 documents": lambda it: search(prices(it, 10)),
    "A range of 10%, sorted": lambda it: search(prices(it, 10_000), "SORTBY price"),
    "A tag and a range": lambda it: search(f"{category(it)} {prices(it, 10_000)}"),
    "A rare word": lambda it: search(word(it, 10_000)),
    "A common word": lambda it: search(word(it, 20)),
    "Two words": lambda it: search(f"{word(it, 20)} {word(it, 200)}"),
    "Any of five words": lambda it: search("|".join(word(it, 200) for _ in range(5))),
    "A phrase": lambda it: search(f'"{word(it, 5)} {word(it, 20)}"'),
    "A prefix": lambda it: search(word(it, 1000)[:4] + "*"),
    "An infix": lambda it: search(f"*{word(it, 1000)[1:6]}*"),
    "A fuzzy word": lambda it: search(f"%{word(it, 1000)}%"),
    "A word and no tag": lambda it: search(f"{word(it, 200)} -{category(it)}"),
    "All documents": lambda _: search("*"),
    "Groups of 10%": lambda it: aggregate(prices(it, 10_000), BY_CATEGORY),
}
