"""An immutable set of CPU, core or node numbers that parses and prints as the kernel's lists."""

from collections.abc import Iterable, Iterator

from hosttune.errors import BadValue, quoted

HIGHEST_NUMBER = 65535


class CpuSet:
    __slots__ = ("_numbers", "mask")
    mask: int
    _numbers: tuple[int, ...] | None

    def __init__(self, numbers: Iterable[int] = (), *, mask: int = 0) -> None:
        for number in numbers:
            mask |= 1 << number
        object.__setattr__(self, "mask", mask)
        object.__setattr__(self, "_numbers", None)

    @classmethod
    def parse(cls, text: str) -> "CpuSet":
        """A list that must name something: `4-7, 8-15` or `4-7 8-15`, in any order."""
        numbers = cls.parse_or_empty(text)
        if not numbers:
            raise BadValue("the list is empty", "write numbers and ranges, such as 4-15")
        return numbers

    @classmethod
    def parse_or_empty(cls, text: str | None) -> "CpuSet":
        """A list from the kernel, Docker or systemd, for which nothing means 'not set'."""
        words = " ".join((text or "").replace("\0", "").split())
        mask = 0
        for item in words.replace(" -", "-").replace("- ", "-").replace(",", " ").split():
            first, last = _bounds(item)
            mask |= (2 << last) - (1 << first)
        return cls(mask=mask)

    @classmethod
    def from_hex(cls, text: str) -> "CpuSet":
        """A mask as the kernel prints it. Anything else gives the empty set."""
        digits = text.strip().replace(",", "")
        is_a_mask = 0 < len(digits) <= HIGHEST_NUMBER // 4 and not digits.strip("0123456789abcdef")
        return cls(mask=int(digits, 16) if is_a_mask else 0)

    def to_hex(self) -> str:
        """The kernel wants a comma after every 32 bits."""
        shifts = range(self.highest // 32 * 32, -1, -32)
        return ",".join(f"{self.mask >> shift & 0xFFFFFFFF:08x}" for shift in shifts).lstrip("0")

    @classmethod
    def union(cls, sets: Iterable["CpuSet"]) -> "CpuSet":
        mask = 0
        for numbers in sets:
            mask |= numbers.mask
        return cls(mask=mask)

    @property
    def lowest(self) -> int:
        return (self.mask & -self.mask).bit_length() - 1

    @property
    def highest(self) -> int:
        return self.mask.bit_length() - 1

    def ranges(self) -> Iterator[range]:
        mask, start = self.mask, 0
        while mask:
            gap = (mask & -mask).bit_length() - 1
            mask >>= gap
            length = (mask ^ (mask + 1)).bit_length() - 1
            mask >>= length
            yield range(start + gap, start + gap + length)
            start += gap + length

    def __iter__(self) -> Iterator[int]:
        # Kept, since a core's two threads can be a thousand bits apart, and are asked for often.
        if self._numbers is None:
            object.__setattr__(self, "_numbers", tuple(n for run in self.ranges() for n in run))
        return iter(self._numbers or ())

    def __str__(self) -> str:
        return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in self.ranges())

    def __repr__(self) -> str:
        return f"CpuSet({self})"

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a CpuSet is immutable")

    def __len__(self) -> int:
        return self.mask.bit_count()

    def __bool__(self) -> bool:
        return self.mask != 0

    def __contains__(self, number: int) -> bool:
        return number >= 0 and bool(self.mask >> number & 1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CpuSet) and self.mask == other.mask

    def __hash__(self) -> int:
        return hash(self.mask)

    def __or__(self, other: "CpuSet") -> "CpuSet":
        return CpuSet(mask=self.mask | other.mask)

    def __and__(self, other: "CpuSet") -> "CpuSet":
        return CpuSet(mask=self.mask & other.mask)

    def __sub__(self, other: "CpuSet") -> "CpuSet":
        return CpuSet(mask=self.mask & ~other.mask)

    def __le__(self, other: "CpuSet") -> bool:
        return self.mask & other.mask == self.mask


EMPTY = CpuSet()


def _bounds(item: str) -> tuple[int, int]:
    first, dash, last = item.partition("-")
    if not item.isascii():
        what = f"{quoted(item)} has a character that only looks like a plain one"
        raise BadValue(what, "retype it in ASCII, with a plain hyphen in a range")
    if not (first + last).isdigit():
        raise BadValue(
            f"{quoted(item)} is not a number or a range",
            "write decimal numbers and ranges, such as 0-3,8",
        )
    if dash and not (first and last):
        raise BadValue(f"the range {quoted(item)} is open", "write both ends, such as 4-15")
    low, high = _number(first), _number(last or first)
    if low > high:
        raise BadValue(f"the range {quoted(item)} is reversed", f"write {high}-{low}")
    return low, high


def _number(digits: str) -> int:
    digits = digits.lstrip("0") or "0"
    if len(digits) > 5 or int(digits) > HIGHEST_NUMBER:
        raise BadValue(f"{quoted(digits)} is too high", f"numbers end at {HIGHEST_NUMBER}")
    return int(digits)
