"""import-linter keeps the packages in layers. This keeps the files inside them out of circles."""

from graphlib import TopologicalSorter

import grimp


def test_no_file_imports_itself_through_others():
    """Imports inside functions and those for type checkers count too."""
    graph = grimp.build_graph("icl_selectors", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100  # a CycleError names the files
