"""What a release stored opens whole, and gives the numbers that it gave then."""

import json
import lzma
import pickle
import pickletools
import pkgutil
import shutil
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.release import program

RELEASES = sorted(Path(__file__).with_name("files").iterdir())
PICKLES = [path for release in RELEASES for path in sorted(release.glob("*.pickle.xz"))]
# These promise no pickle across their own versions. NumPy does, for arrays.
LIBRARIES = {"sklearn": "scikit-learn"} | {
    name: name for name in ("scipy", "pandas", "torch", "sbi")
}


def name_of(path):
    return path.name.removesuffix(".pickle.xz")


def read(path):
    return lzma.decompress(path.read_bytes())


@cache
def expected(release):
    return pickle.loads(read(release / "expected.xz"))


def named_globals(raw):
    """Return the (module, name) pairs in a pickle, without loading it."""
    found, memo, pushed = set(), [], [None]
    for op, argument, _ in pickletools.genops(raw):
        if op.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif op.name != "FRAME":
            if op.name == "STACK_GLOBAL":
                found.add((pushed[-2], pushed[-1]))
            pushed.append(memo[argument] if op.name.endswith("GET") else argument)
    return found


def installed(library):
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def skip_on_another_stream(release):
    stream = program.PRIOR["a"].rvs(8, np.random.default_rng(0))
    if not np.allclose(stream, expected(release)["stream"][""]):
        pytest.skip("This NumPy or SciPy draws other numbers from the same seed.")


def assert_has(found, stored):
    assert stored
    assert not stored.keys() - found.keys()
    for path, values in stored.items():
        assert found[path].shape == values.shape, path
        assert_allclose(found[path], values, rtol=1e-5, atol=1e-7, err_msg=path)


def test_every_name_in_a_pickle_resolves():
    names = {pair for path in PICKLES for pair in named_globals(read(path))}
    ours = sorted(pair for pair in names if pair[0].startswith("skcalib"))

    assert len(ours) > 50
    for module, name in ours:
        assert callable(pkgutil.resolve_name(f"{module}:{name}"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(
            path,
            id=f"{path.parent.name}-{name_of(path)}",
            marks=[pytest.mark.peers] * (name_of(path) in ("npe", "nle", "nre")),
        )
        for path in PICKLES
    ],
)
def test_a_pickle_opens_and_works(path):
    raw, release = read(path), path.parent
    versions = json.loads((release / "versions.json").read_text())
    for module, _ in named_globals(raw):
        library = LIBRARIES.get(module.partition(".")[0])
        if library and installed(library) != versions[library]:
            pytest.skip(f"It holds objects of {library} {versions[library]}.")
    skip_on_another_stream(release)
    _, use = program.OBJECTS[name_of(path)]

    # What has been migrated must also survive being pickled again.
    loaded = pickle.loads(pickle.dumps(pickle.loads(raw)))

    found = program.numbers({"held": loaded, "used": use(loaded)})
    assert_has(found, expected(release)[name_of(path)])


@pytest.mark.parametrize("name", program.CHECKPOINTS)
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_checkpoint_resumes_with_no_new_simulation(release, name, tmp_path):
    skip_on_another_stream(release)
    folder = shutil.copytree(release / name, tmp_path / name)

    def refuse(values, rng):
        pytest.fail("Finished work was done again.")

    found = program.CHECKPOINTS[name](refuse, refuse, folder)
    assert_has(found, expected(release)[name])
