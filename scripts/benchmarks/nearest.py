"""The things that find nearest vectors, each behind the same few methods."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Protocol

import redis
from usearch.index import Index  # type: ignore[import-not-found, unused-ignore]

from .embeddings import DIMENSION, Vectors
from .servers import HOST, Server, mapped_bytes, running

K = 10
M, EF_CONSTRUCTION = 16, 200


class Engine(Protocol):
    def cpu_seconds(self) -> float: ...

    def memory(self) -> int: ...

    def insert(self, vectors: Vectors) -> None:
        """Each is named by its row."""

    def search(self, queries: Vectors, ef: int) -> list[list[int]]: ...


class Served:
    """What the engines that are commands of a server share."""

    def __init__(self, server: Server) -> None:
        self.server = server

    def cpu_seconds(self) -> float:
        return self.server.cpu_seconds()

    def memory(self) -> int:
        return self.server.resident_bytes()

    def send(self, commands: Iterable[Sequence[bytes | str | int]]) -> Iterator[Any]:
        pending = iter(commands)
        with redis.Redis(
            HOST, self.server.port, protocol=2, socket_timeout=600
        ) as client:
            client.response_callbacks.clear()
            while batch := list(islice(pending, 32)):
                pipeline: Any = client.pipeline(transaction=False)
                for command in batch:
                    pipeline.execute_command(*command)
                yield from pipeline.execute()


class VectorSet(Served):
    def __init__(self, server: Server, quantisation: str) -> None:
        super().__init__(server)
        self.options: list[str | int] = [quantisation, "M", M, "EF", EF_CONSTRUCTION]

    def insert(self, vectors: Vectors) -> None:
        rows = enumerate(vectors)
        list(
            self.send(
                ["VADD", "k", "FP32", vector.tobytes(), row, *self.options]
                for row, vector in rows
            )
        )

    def search(self, queries: Vectors, ef: int) -> list[list[int]]:
        # Redis takes less CPU time without a thread for each query.
        options: list[str | int] = ["COUNT", K, "EF", ef, "NOTHREAD"]
        replies = self.send(
            ["VSIM", "k", "FP32", query.tobytes(), *options] for query in queries
        )
        return [list(map(int, names)) for names in replies]


@contextmanager
def vector_set(command: Sequence[str], quantisation: str) -> Iterator[Engine]:
    with running(command) as server:
        yield VectorSet(server, quantisation)


class SearchIndex(Served):
    """Each vector is in its hash as well as in the graph."""

    def insert(self, vectors: Vectors) -> None:
        create = (
            f"FT.CREATE i SCHEMA v VECTOR HNSW 10 TYPE FLOAT32 DIM {DIMENSION} "
            f"DISTANCE_METRIC COSINE M {M} EF_CONSTRUCTION {EF_CONSTRUCTION}"
        )
        self.server.send([create])
        rows = enumerate(vectors)
        list(self.send(["HSET", row, "v", vector.tobytes()] for row, vector in rows))

    def search(self, queries: Vectors, ef: int) -> list[list[int]]:
        start = ["FT.SEARCH", "i", f"*=>[KNN {K} @v $q EF_RUNTIME {ef}]"]
        options = ["NOCONTENT", "DIALECT", "2", "PARAMS", "2", "q"]
        replies = self.send([*start, *options, query.tobytes()] for query in queries)
        return [list(map(int, reply[1:])) for reply in replies]


@contextmanager
def search_index(command: Sequence[str]) -> Iterator[Engine]:
    with running(command) as server:
        yield SearchIndex(server)


class USearch:
    """A library in this process, so it spends nothing on requests and replies."""

    def __init__(self, element: str) -> None:
        self.index = Index(
            ndim=DIMENSION,
            metric="cos",
            dtype=element,
            connectivity=M,
            expansion_add=EF_CONSTRUCTION,
        )

    def cpu_seconds(self) -> float:
        return time.process_time()

    def memory(self) -> int:
        return mapped_bytes(os.getpid(), "Anonymous:")

    def insert(self, vectors: Vectors) -> None:
        self.index.add(None, vectors, threads=1)

    def search(self, queries: Vectors, ef: int) -> list[list[int]]:
        self.index.expansion_search = ef
        return list(self.index.search(queries, K, threads=1).keys.tolist())
