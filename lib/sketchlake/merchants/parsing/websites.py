"""Turns a website into one number. The upper half is a hash of the host, and the lower half is a hash of the path."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import hash_texts

HOST_SHIFT = 32
_PARTS = (
    r"^(?:[a-z]+://)?(?:www\.|m\.)?(?P<host>[^/?#\s]+\.[^/?#\s]+)/?(?P<path>[^#\s]*?)/?(?:[?&]utm_\S*|#\S*)?(?:\s|$)"
)


def site_keys(websites: pa.Array) -> Array:
    """The key of each website, or 0 if there is none. The scheme, `www` and `utm_` parameters are ignored."""
    if websites.null_count == len(websites):
        return np.zeros(len(websites), np.int64)
    parts = pc.extract_regex(pc.utf8_lower(websites), _PARTS)
    host, path = (hash_texts(parts.field(name)) for name in ("host", "path"))
    return (host << HOST_SHIFT | path & (1 << HOST_SHIFT) - 1) * as_mask(parts.is_valid())
