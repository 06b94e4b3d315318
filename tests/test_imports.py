"""No module imports itself through others, not even inside a function or for type checking."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_the_modules_have_no_import_cycle():
    graph = grimp.build_graph("redraft", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "redraft.programs.policy" in imports["redraft.programs.self_refine"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(f"import cycle: {' imports '.join(reversed(error.args[1]))}")
