"""Git's integers of variable length, as its index and reftables have them."""


def read(data: bytes, at: int) -> tuple[int, int]:
    """Return the number at `at`, and where it ends."""
    number = data[at] & 0x7F
    while data[at] & 0x80:
        if number >> 64:
            raise ValueError("a number does not end")
        at += 1
        number = (number + 1) << 7 | data[at] & 0x7F
    return number, at + 1


def write(number: int) -> bytes:
    digits = [number & 0x7F]
    while number := number >> 7:
        number -= 1
        digits.append(0x80 | number & 0x7F)
    return bytes(reversed(digits))
