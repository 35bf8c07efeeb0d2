"""Redis OM: a library's members in hashes, and its books in JSON."""

import asyncio
import datetime
import struct

import aredis_om
import pytest
from embedding import DIMENSIONS, distance, embed
from redis_om import (
    Coordinates,
    EmbeddedJsonModel,
    Field,
    GeoFilter,
    HashModel,
    JsonModel,
    KNNExpression,
    NotFoundError,
    SchemaDetector,
    VectorFieldOptions,
    get_redis_connection,
)
from redis_om.model.model import model_registry

VECTORS = VectorFieldOptions.flat(
    VectorFieldOptions.TYPE.FLOAT32, DIMENSIONS, VectorFieldOptions.DISTANCE_METRIC.COSINE
)


@pytest.fixture
def connection(url):
    yield get_redis_connection(url=url)
    # A migration covers every model that has been defined.
    model_registry.clear()


def names(models):
    return [model.name for model in models]


def test_hash_models(connection):
    class Member(HashModel, index=True):
        name: str = Field(index=True)
        email: str = Field(index=True)
        age: int = Field(index=True, sortable=True)
        joined: datetime.date = Field(index=True)
        note: str = Field(index=True, full_text_search=True)

        class Meta:
            database = connection

    def member(n):
        return Member(
            name=f"m{n}",
            email=f"m.{n}+books@example.com",
            age=20 + n,
            joined=datetime.date(2020, 1, 1 + n),
            note="reads poems" if n % 10 else "collecting old maps",
        )

    def find(*conditions):
        return names(Member.find(*conditions).sort_by("age").all())

    SchemaDetector(conn=connection).run()
    members = Member.add([member(n) for n in range(25)])
    assert Member.find(Member.email == "m.7+books@example.com").first() == members[7]
    assert find(Member.age > 40, Member.name != "m22") == ["m21", "m23", "m24"]
    assert find((Member.age < 21) | (Member.name << ["m3", "m9"])) == ["m0", "m3", "m9"]
    assert find(~(Member.age >= 22)) == ["m0", "m1"]
    assert find(Member.joined > datetime.date(2020, 1, 23)) == ["m23", "m24"]
    assert find(Member.note % "collects") == ["m0", "m10", "m20"]
    assert find(Member.name.startswith("m2"), Member.age < 42) == ["m2", "m20", "m21"]

    assert names(Member.find().sort_by("-age").page(offset=10, limit=3)) == ["m14", "m13", "m12"]
    assert Member.find().sort_by("age").all(batch_size=4) == members

    Member.find(Member.age < 22).update(note="moved away")
    assert find(Member.note % "moved") == ["m0", "m1"]
    assert Member.find(Member.age >= 40).delete() == 5
    assert Member.find().count() == 20
    with pytest.raises(NotFoundError):
        Member.find(Member.name == "m24").first()


def test_json_models(connection):
    class Author(EmbeddedJsonModel, index=True):
        name: str = Field(index=True)
        born: int = Field(index=True)

        class Meta:
            embedded = True
            database = connection

    class Loan(EmbeddedJsonModel, index=True):
        member: str = Field(index=True)

        class Meta:
            embedded = True
            database = connection

    class Book(JsonModel, index=True):
        name: str = Field(index=True)
        pages: int = Field(index=True, sortable=True)
        is_rare: bool = Field(index=True)
        topics: list[str] = Field(index=True)
        branch: Coordinates = Field(index=True)
        author: Author
        loans: list[Loan]
        vector: list[float] = Field(vector_options=VECTORS)
        vector_score: float | None = None

        class Meta:
            database = connection

    def find(*conditions):
        return names(Book.find(*conditions).sort_by("pages").all())

    SchemaDetector(conn=connection).run()
    una, ivo = Author(name="Una O'Dell", born=1950), Author(name="Ivo Lind", born=1981)
    for name, pages, topics, latitude, author, borrowers in [
        ("Salt Roads", 120, ["sea", "trade"], 10, una, ["m1", "m2"]),
        ("Cold Salt Sea", 340, ["sea"], 10, ivo, ["m2"]),
        ("Hill Farms", 560, ["land use"], 50, una, []),
    ]:
        Book(
            name=name,
            pages=pages,
            is_rare=pages > 500,
            topics=topics,
            branch=Coordinates(latitude=latitude, longitude=5),
            author=author,
            loans=[Loan(member=member) for member in borrowers],
            vector=embed(name),
        ).save()

    assert find(Book.author.name == "Una O'Dell") == ["Salt Roads", "Hill Farms"]
    assert find(Book.author.born > 1960) == ["Cold Salt Sea"]
    assert find(Book.loans.member == "m2") == ["Salt Roads", "Cold Salt Sea"]
    assert find(Book.topics << ["trade", "land use"]) == ["Salt Roads", "Hill Farms"]
    assert find(Book.is_rare == True) == ["Hill Farms"]
    assert find(Book.branch == GeoFilter(longitude=5, latitude=50.1, radius=20, unit="km")) == [
        "Hill Farms"
    ]
    longest = Book.find().sort_by("-pages").values("name", "pages").page(limit=1)
    assert longest == [{"name": "Hill Farms", "pages": 560}]

    vector = struct.pack(f"<{DIMENSIONS}f", *embed("salt sea"))
    nearest = Book.find(knn=KNNExpression(2, Book.vector, Book.vector_score, vector)).all()
    assert names(nearest) == ["Cold Salt Sea", "Salt Roads"]
    assert nearest[1].vector_score == pytest.approx(distance("salt sea", "Salt Roads"), abs=1e-5)

    Book.find(Book.name == "Hill Farms").first().update(author__name="Ivo Lind")
    assert find(Book.author.name == "Ivo Lind") == ["Cold Salt Sea", "Hill Farms"]


def test_async_models_are_migrated(url):
    def define(connection, indexes_floor):
        class Room(aredis_om.HashModel, index=True):
            name: str = aredis_om.Field(index=True)
            seats: int = aredis_om.Field(index=True, sortable=True)
            floor: int = aredis_om.Field(index=indexes_floor)

            class Meta:
                database = connection

        return Room

    async def migrate(connection):
        detector = aredis_om.SchemaDetector(conn=connection)
        await detector.run()
        return [migration.action.name for migration in detector.migrations]

    async def main():
        async with aredis_om.get_redis_connection(url=url) as connection:
            Room = define(connection, indexes_floor=False)
            await asyncio.gather(
                *(Room(name=f"r{n}", seats=n, floor=n // 10).save() for n in range(50))
            )
            assert await migrate(connection) == ["CREATE"]
            assert names(await Room.find(Room.seats < 15).sort_by("-seats").page(1, 2)) == [
                "r13",
                "r12",
            ]
            assert await migrate(connection) == []

            Room = define(connection, indexes_floor=True)
            assert await migrate(connection) == ["DROP", "CREATE"]
            assert await Room.find(Room.floor >= 3).count() == 20

    asyncio.run(main())
