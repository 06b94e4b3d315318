import ast
import graphlib
from pathlib import Path

import redraft.models


def test_the_package_has_no_import_cycle_even_through_lazy_or_type_only_imports():
    def imported(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield node.module
                yield from (f"{node.module}.{alias.name}" for alias in node.names)

    files = Path(redraft.models.__file__).parent.glob("*.py")
    graph = {f"redraft.models.{path.stem}": set(imported(path)) for path in files}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("redraft.models.context") < order.index("redraft.models.meter")
