"""Small whole numbers in few bits, by exponential Golomb codes. An `order` of k suits sizes near 2^k."""


class BitWriter:
    def __init__(self) -> None:
        self._parts: list[str] = []

    def count(self, value: int, order: int = 0) -> None:
        digits = f"{value + (1 << order):b}"
        self._parts.append("0" * (len(digits) - order - 1) + digits)

    def signed(self, value: int, order: int = 0) -> None:
        self.count(2 * value - 1 if value > 0 else -2 * value, order)

    def packed(self) -> bytes:
        bits = "".join(self._parts)
        return (int(bits, 2) << -len(bits) % 8).to_bytes((len(bits) + 7) // 8)


class BitReader:
    """Raises `ValueError` past the end."""

    def __init__(self, raw: bytes) -> None:
        self._bits, self._at = f"{int.from_bytes(raw):0{8 * len(raw)}b}" if raw else "", 0

    def count(self, order: int = 0) -> int:
        start = self._bits.index("1", self._at)
        self._at = 2 * start - self._at + order + 1
        return int(self._bits[start : self._at], 2) - (1 << order)

    def signed(self, order: int = 0) -> int:
        value = self.count(order)
        return (value + 1) // 2 if value % 2 else -value // 2

    def next_record(self) -> bool:
        """Go on to the next whole byte. False at the end."""
        self._at += -self._at % 8
        return self._at < len(self._bits)
