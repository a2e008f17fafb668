"""Keeps PyArrow from importing pandas, which takes a quarter of a second and which most commands never use.

PyArrow imports pandas the first time that it converts any Python value, only to test whether the value is from pandas.
If that import fails, PyArrow works as it does where pandas is not installed, until `to_pandas` is called.
"""

import sys
from importlib.abc import MetaPathFinder

import pyarrow as pa


class _WithoutPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def postpone_pandas() -> None:
    """Only for a process of our own. In a user's program, PyArrow must recognise the user's DataFrames."""
    finder = _WithoutPandas()
    sys.meta_path.insert(0, finder)
    try:
        pa.scalar(0)
    finally:
        sys.meta_path.remove(finder)


def load_pandas() -> None:
    """Call it before PyArrow is given an object of pandas, or converts a time in nanoseconds to Python."""
    pa.array([0]).to_pandas()
