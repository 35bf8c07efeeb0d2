"""Embeddings that need no model: texts are as near as the words that they share."""

import math
import re
import zlib

DIMENSIONS = 256


def embed(text):
    vector = [0.0] * DIMENSIONS
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % DIMENSIONS] += 1
    return vector


def embed_all(texts):
    return [embed(text) for text in texts]


def distance(a, b):
    """The cosine distance between two texts."""
    a, b = embed(a), embed(b)
    return 1 - sum(x * y for x, y in zip(a, b)) / math.hypot(*a) / math.hypot(*b)
