"""Changes one field of an object in the API server's binary encoding, and leaves every other byte as it is.

The server compares embedded JSON, such as a driver's parameters, byte by byte, and any request in JSON respells it.
Where such a part is immutable, this is the only way to change the rest of the object.
"""

from collections.abc import Iterator, Sequence

PROTOBUF = "application/vnd.kubernetes.protobuf"
"""As the content type of a request without a body, it asks for the reply in that encoding."""
_MAGIC, _OBJECT = b"k8s\0", 2
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def field(number: int, value: bytes) -> bytes:
    """One that holds text or a message."""
    return _varint(number << 3 | _DELIMITED) + _varint(len(value)) + value


def with_values(encoded: bytes, path: Sequence[int], values: Sequence[bytes]) -> bytes:
    """The object, with these in the field that the numbers lead to. Raises ValueError if it is not such an object."""
    if not encoded.startswith(_MAGIC):
        raise ValueError("it is not in Kubernetes' binary encoding")
    try:
        return _MAGIC + _replaced(encoded[len(_MAGIC) :], (_OBJECT, *path), values)
    except (IndexError, KeyError):
        raise ValueError("its binary encoding is broken") from None


def _replaced(message: bytes, path: Sequence[int], values: Sequence[bytes]) -> bytes:
    fields = list(_fields(message))
    if len(path) > 1:
        inner = b"".join(value for number, _, value in fields if number == path[0])
        values = [_replaced(inner, path[1:], values)]
    kept = (whole for number, whole, _ in fields if number != path[0])
    return b"".join([*kept, *(field(path[0], each) for each in values)])


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each one's number, all of its bytes, and those of its value."""
    end = 0
    while (start := end) < len(message):
        tag, at = _read_varint(message, start)
        if tag & 7 == _DELIMITED:
            length, at = _read_varint(message, at)
            end = at + length
        else:
            end = _read_varint(message, at)[1] if tag & 7 == _VARINT else at + _FIXED_SIZES[tag & 7]
        if end > len(message):
            raise IndexError(end)
        yield tag >> 3, message[start:end], message[at:end]


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value, shift, at = value | (message[at] & 0x7F) << shift, shift + 7, at + 1
        if message[at - 1] < 0x80:
            return value, at


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
