import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import probflux
from probflux.solvers.table import SOLVERS

ORDER = """
    errors numerics arguments language model simulation sde distributions problems solvers io results
    inference api
    __init__ cli __main__
""".split()
ROOT = Path(probflux.__file__).parent


def imports():
    """Each file of the package, with those that it imports."""
    for path in ROOT.rglob("*.py"):
        names = []
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names += [prefix + alias.name for alias in node.names]
        files = {file_of(name.split(".")[1:]) for name in names if name.split(".")[0] == "probflux"}
        yield path.relative_to(ROOT), files


def file_of(parts):
    options = Path(*parts, "__init__.py"), Path("/".join(parts) + ".py")
    return next((path for path in options if (ROOT / path).is_file()), None) or file_of(parts[:-1])


def test_imports_point_one_way():
    def place(path):
        return ORDER.index(path.parts[0].removesuffix(".py"))

    for path, others in imports():
        assert all(place(other) <= place(path) for other in others), path


def test_no_files_import_each_other():
    graph = dict(imports())
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_nothing_of_ours_is_imported_by_name_at_run_time():
    assert not [
        path
        for path in ROOT.rglob("*.py")
        if re.search(r'import_module\(f?"(probflux|\.)', path.read_text("utf-8"))
    ]


def test_no_solver_imports_another():
    folders = {solver.name for solver in SOLVERS}

    def owner(path):
        return path.parts[1] if path.parts[0] == "solvers" and path.parts[1] in folders else None

    for path, others in imports():
        if path.parts[0] == "solvers" and path.name != "table.py":
            assert set(map(owner, others)) <= {None, owner(path)}, path
