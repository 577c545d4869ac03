"""The module import graph is acyclic, including function-level and TYPE_CHECKING imports."""

import graphlib
import subprocess
import sys
from pathlib import Path

import howdah

# grimp, import-linter's graph builder, finds the package by its directory name.
PRINT_IMPORTS = """
import grimp
graph = grimp.build_graph("howdah", cache_dir=None)
for module in graph.modules:
    print(module, *graph.find_modules_directly_imported_by(module))
"""


def test_package_has_no_import_cycle(tmp_path):
    (tmp_path / "howdah").symlink_to(Path(howdah.__file__).parent)
    output = subprocess.check_output([sys.executable, "-c", PRINT_IMPORTS], cwd=tmp_path, text=True)
    imports = {module: imported for module, *imported in map(str.split, output.splitlines())}
    assert "howdah.common.errors" in imports["howdah.common.paths"]
    # Python imports the root before any module, so its `connect` has to import the client lazily.
    del imports["howdah"]
    graphlib.TopologicalSorter(imports).prepare()  # Raises CycleError, which lists the cycle.
