"""Starts Spark's Python workers in local mode. Each is forked with the libraries loaded, which saves it a second."""

from sketchlake.engine import prefer_installed_pyspark

if __name__ == "__main__":
    prefer_installed_pyspark()

    import numpy as np
    import pandas  # noqa: F401  Arrow imports it on first use
    import pyspark.worker  # noqa: F401
    from pyspark.daemon import manager

    from sketchlake.arrays.keys import scramble

    scramble(np.arange(1))  # Numba sets itself up with its first kernel
    manager()
