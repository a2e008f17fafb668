"""A compiled fast path that extracts the host from ordinary URLs.

Most logs get their sites from URLs, and the full grammar in `patterns` would be the slowest step of reading such a log.
Any URL that the fast path does not accept is still parsed with the full grammar.
"""

import string

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, unpack
from sketchlake.arrays.processor import compiled, kernel

_LETTER = 1
_DIGIT = 2
_HEX = 4
_IN_PATH = 8
_SLASH, _COLON, _POINT, _HYPHEN, _PERCENT, _HASH, _QUESTION_MARK = b"/:.-%#?"


def _kinds_of_bytes() -> Array:
    kinds = np.zeros(256, np.uint8)
    in_path = string.ascii_letters + string.digits + "_-!.~'()*;/?:@&=+$,"
    for kind, signs in {
        _LETTER: string.ascii_letters,
        _DIGIT: string.digits,
        _HEX: string.hexdigits,
        _IN_PATH: in_path,
    }.items():
        kinds[list(signs.encode())] |= kind
    return kinds


_KINDS = _kinds_of_bytes()


def usual_hosts(urls: pa.Array) -> pa.Array:
    """Return each URL's host. It is null if the URL has a user, a port, an IP address or an unusual character."""
    offsets, hosts = _hosts(*unpack(urls), _KINDS)
    is_usual = np.diff(offsets) > 0
    if urls.null_count:
        is_usual &= urls.is_valid().to_numpy(zero_copy_only=False)
    buffers = [np.packbits(is_usual, bitorder="little"), offsets, hosts]
    return pa.Array.from_buffers(pa.string(), len(urls), list(map(pa.py_buffer, buffers)))


@compiled
def _hosts(bounds: Array, data: Array, kinds: Array) -> tuple[Array, Array]:
    offsets = np.zeros(len(bounds), np.int32)
    hosts = np.empty(bounds[-1] - bounds[0], np.uint8)
    size = 0
    for row in range(len(bounds) - 1):
        end = bounds[row + 1]
        start = _after_scheme(data, bounds[row], end, kinds)
        stop = _host_end(data, start, end, kinds)
        if stop > start and _is_usual_path(data, stop, end, kinds):
            for at in range(start, stop):
                hosts[np.uint64(size + at - start)] = data[np.uint64(at)]
            size += stop - start
        offsets[row + 1] = size
    return offsets, hosts[:size]


@kernel
def _after_scheme(data: Array, start: int, end: int, kinds: Array) -> int:
    """Return the position after `scheme://`, or `end` if the text does not begin like that."""
    at = start
    while at < end and kinds[data[at]] & _LETTER:
        at += 1
    has_scheme = start < at < end - 3 and data[at] == _COLON and data[at + 1] == data[at + 2] == _SLASH
    return at + 3 if has_scheme else end


@kernel
def _host_end(data: Array, start: int, end: int, kinds: Array) -> int:
    """Return the position after the host, or `start` if the host is not ordinary.

    An ordinary host is a list of labels with dots between them. No label starts or ends with a hyphen, and the last
    label starts with a letter.
    """
    at = label = start
    while at < end:
        byte = data[np.uint64(at)]
        if not kinds[byte] & (_LETTER | _DIGIT):
            if byte != _POINT and byte != _HYPHEN:
                break
            if at == label or (byte == _POINT and data[at - 1] == _HYPHEN):
                return start
            label = at + 1 if byte == _POINT else label
        at += 1
    is_followed_well = at == end or data[at] in (_SLASH, _QUESTION_MARK, _HASH)
    return at if at > label and kinds[data[label]] & _LETTER and data[at - 1] != _HYPHEN and is_followed_well else start


@kernel
def _is_usual_path(data: Array, start: int, end: int, kinds: Array) -> bool:
    """Whether the path, the query and the fragment have only ordinary characters."""
    has_fragment = False
    for at in range(start, end):
        byte = data[np.uint64(at)]
        if kinds[byte] & _IN_PATH:
            continue
        if byte == _HASH and not has_fragment:
            has_fragment = True
        elif not (byte == _PERCENT and at + 2 < end and kinds[data[at + 1]] & kinds[data[at + 2]] & _HEX):
            return False
    return True
