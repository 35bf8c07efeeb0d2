"""What the keys of one measurement hold."""

from dataclasses import dataclass
from random import Random

SHORT_KEY = 16


@dataclass(frozen=True, order=True)
class Element:
    """Random bytes, or a random integer with `size` digits."""

    is_text: bool
    size: int

    @property
    def name(self) -> str:
        return f"{self.size}B" if self.is_text else f"int{self.size}"

    @property
    def numbers(self) -> range:
        """The integers with this many digits."""
        return range(10 ** (self.size - 1), 10**self.size)

    def has_distinct(self, count: int) -> bool:
        return count <= (
            256 ** min(self.size, 8) if self.is_text else len(self.numbers)
        )

    def draw(self, rng: Random, count: int) -> list[bytes]:
        """The values are distinct if there are enough to choose from."""
        size = self.size
        if not self.is_text:
            return [b"%d" % number for number in pick(rng, self.numbers, count)]
        if size < 8:
            numbers = pick(rng, range(256**size), count)
            return [number.to_bytes(size, "big") for number in numbers]
        noise = rng.randbytes(size * count)
        return [noise[at : at + size] for at in range(0, len(noise), size)]


def pick(rng: Random, numbers: range, count: int) -> list[int]:
    if count <= len(numbers):
        return rng.sample(numbers, count)
    return rng.choices(numbers, k=count)


def text(size: int) -> Element:
    return Element(True, size)


def integer(digits: int) -> Element:
    return Element(False, digits)


@dataclass(frozen=True)
class Shape:
    # The name of one of `value_types.TYPES`.
    type: str
    # The elements in each key.
    count: int
    # If there are several, they take turns, within a key and then from key to key.
    elements: tuple[Element, ...]
    key_size: int = SHORT_KEY
    has_ttl: bool = False
    # Without it, each measure takes as many keys as it needs.
    keys: int | None = None
    # A hash's field names, in place of f0, f1 and so on.
    fields: tuple[bytes, ...] = ()
    # Only a shape from an application has a name of its own.
    label: str = ""

    @property
    def name(self) -> str:
        if self.label:
            return f"named/{self.label}"
        return "".join(
            [
                f"{self.type}/{self.count}x{self.elements[0].name}",
                f"+key{self.key_size}" if self.key_size != SHORT_KEY else "",
                "+ttl" if self.has_ttl else "",
                f"+of{self.keys}" if self.keys else "",
            ]
        )

    @property
    def element_size(self) -> int:
        """The mean."""
        return sum(element.size for element in self.elements) // len(self.elements)

    def key(self, number: int) -> bytes:
        return b"key:%0*d" % (self.key_size - 4, number)

    def field(self, index: int) -> bytes:
        return self.fields[index] if self.fields else b"f%d" % index

    def element(self, number: int, index: int) -> Element:
        return self.elements[(number * self.count + index) % len(self.elements)]

    def draw(self, rng: Random, number: int) -> list[bytes]:
        """Values for the key of this number."""
        if len(self.elements) == 1:
            return self.elements[0].draw(rng, self.count)
        return [self.element(number, at).draw(rng, 1)[0] for at in range(self.count)]
