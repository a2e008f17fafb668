"""The table of packages in docs/architecture.md is true."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_imports_point_down_the_table():
    rows = re.findall(r"^\| (`\w+`(?:, `\w+`)*) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    levels = {name: level for level, row in enumerate(rows) for name in re.findall(r"\w+", row)}
    package, upward = ROOT / "lib/sketchlake", set()
    for path in package.rglob("*.py"):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if not own.startswith("__") else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("sketchlake"):
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward |= {(own, name) for name in names if levels[name] < levels[own]}
    assert not upward
