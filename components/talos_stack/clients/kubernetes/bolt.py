"""Reads one bucket of a bbolt database, which is what a snapshot of etcd is."""

import struct
from collections.abc import Iterator

_PAGE = struct.Struct("<QHHI")
_META = struct.Struct("<IIIIQQQQQ")
_BRANCH, _LEAF = struct.Struct("<IIQ"), struct.Struct("<IIII")
_BUCKET = struct.Struct("<QQ")
_MAGIC, _IS_BRANCH = 0xED0CDAED, 1


def entries(database: bytes, bucket: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields the bucket's keys and values in key order. Raises `ValueError` for an invalid file."""
    try:
        magic, _, page_size, *_ = _META.unpack_from(database, _PAGE.size)
        if magic != _MAGIC:
            raise ValueError("it is no database of etcd's")
        # There are two meta pages, and the one with the later transaction counts.
        metas = (_META.unpack_from(database, start + _PAGE.size) for start in (0, page_size))
        root = max(metas, key=lambda meta: meta[-1])[4]
        header = dict(_walk(database, root * page_size, page_size))[bucket]
        # A small bucket has no page of its own, and follows its header.
        page = _BUCKET.unpack_from(header)[0]
        data, start = (database, page * page_size) if page else (header, _BUCKET.size)
        yield from _walk(data, start, page_size)
    except (struct.error, KeyError):
        raise ValueError("its database is incomplete") from None
    except (RecursionError, OverflowError):
        raise ValueError("its database is damaged") from None


def _walk(data: bytes, start: int, page_size: int) -> Iterator[tuple[bytes, bytes]]:
    _, flags, count, _ = _PAGE.unpack_from(data, start)
    for element in range(start + _PAGE.size, start + _PAGE.size + count * _LEAF.size, _LEAF.size):
        if flags & _IS_BRANCH:
            yield from _walk(data, _BRANCH.unpack_from(data, element)[2] * page_size, page_size)
        else:
            _, offset, key_size, value_size = _LEAF.unpack_from(data, element)
            value = element + offset + key_size
            yield data[element + offset : value], data[value : value + value_size]
