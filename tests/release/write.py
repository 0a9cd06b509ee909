"""Write the files of a release, which every later one must open.

Run it by path, with a checkout of that release first on the import path::

    PYTHONPATH=path/to/release python tests/release/write.py tests/release/files/COMMIT
"""

import json
import lzma
import pickle
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np

import skcalib


def write(folder):
    from tests.release import api, program

    folder.mkdir(parents=True)
    (folder / "api.json").write_text(
        "{\n"
        + ",\n".join(json.dumps(dict([item]))[1:-1] for item in api.describe().items())
        + "\n}\n"
    )
    libraries = ["numpy", "scipy", "scikit-learn", "pandas", "torch", "sbi"]
    versions = {name: version(name) for name in libraries}
    (folder / "versions.json").write_text(json.dumps(versions, indent=1) + "\n")
    expected = {"stream": {"": program.PRIOR["a"].rvs(8, np.random.default_rng(0))}}
    for name, run in program.CHECKPOINTS.items():
        expected[name] = run(program.simulator, program.sampler, folder / name)
        (folder / name / "writer.lock").unlink()
    for name, (make, use) in program.OBJECTS.items():
        raw = pickle.dumps(make(), protocol=5)
        (folder / f"{name}.pickle.xz").write_bytes(lzma.compress(raw))
        loaded = pickle.loads(raw)
        expected[name] = program.numbers({"held": loaded, "used": use(loaded)})
    (folder / "expected.xz").write_bytes(lzma.compress(pickle.dumps(expected)))


if __name__ == "__main__":
    print("Writing with", Path(skcalib.__file__).parent)
    sys.path.insert(0, str(Path(__file__).parents[2]))
    warnings.simplefilter("ignore")
    write(Path(sys.argv[1]))
