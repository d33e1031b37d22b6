"""What every sink offers."""

from typing import Protocol

import pyarrow as pa


class Sink(Protocol):
    schema: pa.Schema
    """The types in which it holds the columns. It refuses a value that would change in them."""

    def write(self, batch: pa.RecordBatch) -> None:
        """Append rows. Any column may come as a dictionary in one batch and plain in the next."""
