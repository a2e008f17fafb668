"""Trains the model that ships with the package: python benchmarks/train_merchant_model.py DATA_FOLDER"""

import sys
import tempfile
from pathlib import Path

from merchant_sets import trained, training_sets
from sketchlake.merchants import matching

with tempfile.TemporaryDirectory() as work:
    model = trained(training_sets(Path(sys.argv[1]), Path(work)))
(Path(matching.__file__).parent / "model.json").write_text(model.text())
