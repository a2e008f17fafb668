"""The rows that a job could not use, on their way to `rejects`."""

import pyarrow as pa

from sketchlake.engine.channels import Channel

REJECTED = Channel("rejected", source=pa.string(), file=pa.string(), reason=pa.string(), row=pa.string())
