import ast
import subprocess
import sys
from pathlib import Path

import skcalib

LAYERS = [
    ["_core"],
    ["plot"],
    ["interop"],
    ["simulation"],
    ["models"],
    ["metrics"],
    ["model_selection"],
    ["diagnostics", "surrogates"],
    ["calibration"],
    ["inference"],
    ["regression"],
    ["tasks"],
    ["benchmark"],
]
# The subpackages of a folder, and the modules that stand among them. Other modules of
# that folder are above all of them.
ROOMS = {
    "diagnostics": [
        "_prepare",
        "_measure",
        "_test",
        "_explain",
        "_report",
        "_sequential",
        "_observation",
        "_field",
    ],
    "calibration": [
        "_saving",
        "_support",
        "_jacobian",
        "_relations",
        "_mean_row",
        "_acceptance",
        "_wrap",
        "_base",
        "_score",
        "_coverage",
        "_stacking",
        "_density",
        "_auto",
        "_confidence",
        "_field",
        "_calibrate",
    ],
    "interop": ["_containers", "_coding", "_regressors"],
    "models": ["_backend", "_assemble", "_numpyro", "_pymc", "_stan"],
    "metrics": ["_inputs", "_pairs", "_two_sample", "_c2st", "_mmd"],
    "tasks": ["_reference", "_task", "_models"],
}
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
ROOT = Path(skcalib.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_a_folder_imports_only_from_those_above_it():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py", ROOT / "_renamed.py"}:
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for parts in imports(path):
            if parts[0] == "skcalib" and parts[1] != own:
                assert DEPTH[parts[1]] < DEPTH[own], (path, parts)


def test_a_subpackage_imports_only_from_those_before_it():
    folders = [p.parent for p in ROOT.glob("*/*/__init__.py") if "_core" not in p.parts]
    assert len(folders) > 10
    for folder in folders:
        top = folder.parent.name
        allowed = ROOMS[top][: ROOMS[top].index(folder.name) + 1]
        for path in folder.rglob("*.py"):
            for parts in imports(path):
                assert parts[:2] != ["skcalib", top] or parts[2] in allowed, (
                    path,
                    parts,
                )


def test_a_folder_takes_only_what_another_offers():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py", ROOT / "_renamed.py"}:
        own = path.relative_to(ROOT).parts[0]
        for parts in imports(path):
            if parts[0] == "skcalib" and parts[1] not in (own, "_core"):
                assert len(parts) <= 3, (path, parts)


def test_scikit_learn_is_used_through_its_public_names():
    for path in ROOT.rglob("*.py"):
        for parts in imports(path):
            private = {part for part in parts if part.startswith("_")}
            assert parts[0] != "sklearn" or private <= {"_safe_indexing"}, (path, parts)


def test_importing_loads_no_extra():
    extras = "{'matplotlib', 'torch', 'sbi', 'dask', 'sklearn.ensemble'}"
    code = f"import sys, skcalib; assert not {extras} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT.parent)
