"""The maps between constrained values and their free scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skcalib._core.bounds import check_bounds
from skcalib.interop import as_prior, read_constraints
from tests.constrained import KINDS, assert_valid, names_of, sample

CASES = [(kind, None) for kind in KINDS] + [
    ("ordered", (-9, 9)),
    ("ordered", (None, 9)),
]


def read(statement, names, theta, bounds=None):
    limits = check_bounds([bounds] * len(names), len(names))
    return read_constraints(statement, names, limits, theta)


@pytest.mark.parametrize(("kind", "bounds"), CASES)
def test_the_free_scale_has_an_inverse_and_the_stated_jacobian(kind, bounds):
    theta = sample(kind, np.random.default_rng(0).normal(size=(6, 6)))
    constraints = read(kind, names_of(kind), theta, bounds)
    free = constraints.to_free(theta, np.zeros(theta.shape[1]))
    places = constraints.blocks[0].kind.places

    assert np.count_nonzero(np.ptp(free, axis=0)) == len(places) == KINDS[kind]
    assert_allclose(constraints.from_free(free), theta, atol=1e-12)
    steps = 1e-6 * np.eye(theta.shape[1])[places, None]
    slopes = constraints.from_free(free + steps) - constraints.from_free(free - steps)
    numeric = np.linalg.slogdet(slopes[..., places].swapaxes(0, 1) / 2e-6)[1]
    assert np.abs(numeric - constraints.log_jacobian(theta)).max() < 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_rounding_puts_no_value_on_the_edge_of_a_constraint(kind, dtype):
    given = sample(kind, np.random.default_rng(0).normal(size=(50, 6))).astype(dtype)
    constraints, n_params = read(kind, names_of(kind), given), given.shape[1]
    free = constraints.to_free(given, np.zeros(n_params))
    low, high = constraints.free_bounds(check_bounds(None, n_params)).T.astype(dtype)
    ends = np.where(np.isinf(low), 900 * free, np.nextafter(low, high))

    restored = constraints.restore(ends, free, given, np.zeros(n_params, bool))

    assert restored.dtype == dtype
    assert np.all(np.any(restored != given, axis=1))
    assert_valid(kind, restored)


def test_a_wrapped_angle_never_reaches_its_upper_end():
    for dtype in (np.float32, np.float64):
        angles = np.array([[-np.pi], [np.pi], [np.pi - 1e-9], [-np.pi - 1e-15], [40]])
        circle = read(("periodic", -np.pi, np.pi), ["a"], angles)
        wrapped = circle.wrap(angles.astype(dtype)).astype(float)
        assert np.all((wrapped >= -np.pi) & (wrapped < np.pi))
        assert_allclose(np.exp(1j * wrapped), np.exp(1j * angles), atol=1e-6)


@pytest.mark.parametrize(
    ("names", "statement", "blocks"),
    [
        ("c[10] c[2] x c[1]", {"c": "ordered"}, [[3, 1, 0]]),
        ("a b c", {("c", "a"): "ordered"}, [[2, 0]]),
        ("a b c", {(2, 0): "ordered"}, [[2, 0]]),
        ("w.1.1 w.2.1 w.1.2 w.2.2", "simplex", [[0, 2], [1, 3]]),
        ("L.1.1 L.2.1 L.1.2 L.2.2", "corr_cholesky", [[0, 2, 1, 3]]),
        ("R[u,v] R[u,u] R[v,v] R[v,u]", "correlation", [[1, 0, 3, 2]]),
        ("p[0] p[1]", ("periodic", 0, 1), [[0], [1]]),
        ("b w[1] w[0]", {"w": stats.dirichlet([1, 1]), "b": stats.norm()}, [[2, 1]]),
    ],
)
def test_labels_decide_which_element_is_which(names, statement, blocks):
    names = names.split()
    theta = np.zeros((1, len(names)))
    for block in blocks:
        theta[0, block] = {1: 0.5, 2: [0.3, 0.7], 3: [1, 2, 3], 4: [1, 0, 0, 1]}[
            len(block)
        ]
    found = read(statement, names, theta).blocks
    assert [block.columns.tolist() for block in found] == blocks


@pytest.mark.parametrize(
    ("statement", "bounds", "message"),
    [
        ({"w": "simplx"}, None, "must be one of"),
        ({"w": np.log}, None, "must be one of"),
        ({"a": ("periodic", 1, 0)}, None, "finite low < high"),
        ({"a": "periodic"}, None, "finite low < high"),
        ({"v": "simplex"}, None, r"names 'v', but the parameters are \['w', 'a'\]"),
        ({"a": "simplex"}, None, "at least 2 parameters"),
        ({"w": "correlation"}, None, "square matrix"),
        ({"w": "simplex", ("w[0]", "a"): "ordered"}, None, r"w\[0\] is in more than"),
        ({"w": "simplex"}, (0.1, 1), "bounds that cut into it"),
        ({"a": ("periodic", 0, 7)}, (0, 3), "bounds that cut into it"),
        (
            {"w": "ordered"},
            None,
            r"increasing order, but y has \[0.5, 0.2, 0.3\] in row 0",
        ),
        ({"w": (np.log, np.sqrt)}, None, "second function gives them back"),
        ({"w": (np.sum, np.exp)}, None, r"sum mapped \(1, 3\) to \(\)"),
        ({"w": stats.dirichlet([1, 1])}, None, "has 2 parameter"),
    ],
)
def test_a_wrong_statement_is_an_error_that_names_the_cause(statement, bounds, message):
    names, theta = ["w[0]", "w[1]", "w[2]", "a"], np.array([[0.5, 0.2, 0.3, 0.9]])
    with pytest.raises(ValueError, match=message):
        read(statement, names, theta, bounds)


def test_scipys_priors_state_their_constraints():
    prior = {
        "b": stats.norm(),
        "w": stats.dirichlet([1, 1]),
        "S": stats.invwishart(4, np.eye(2)),
        "R": stats.random_correlation([1.5, 0.5]),
        "phi": stats.vonmises(2, loc=1),
        "stretched": stats.vonmises(2, scale=0.3),
    }
    assert as_prior(prior).constraints == {
        (1, 2): "simplex",
        (3, 4, 5, 6): "covariance",
        (7, 8, 9, 10): "correlation",
        (11,): ("periodic", -np.pi, np.pi),
    }


@pytest.mark.parametrize(
    "law",
    [
        stats.dirichlet([0.5, 2, 3]),
        stats.wishart(4, [[2, 1], [1, 3]]),
        stats.invwishart(4, [[2, 1], [1, 3]]),
    ],
)
def test_constrained_densities_are_scipys(law):
    points = law.rvs(5, random_state=0)
    prior, flat = as_prior(law), points.reshape(5, -1)
    assert_allclose(prior.log_prob(flat), [law.logpdf(point) for point in points])
    assert_allclose(prior.log_prob(flat.astype("f4")), prior.log_prob(flat), atol=1e-4)
    assert_array_equal(prior.log_prob(-flat), -np.inf)


@pytest.mark.peers
@pytest.mark.parametrize("library", ["torch", "numpyro"])
def test_other_libraries_priors_state_their_constraints(library):
    laws = pytest.importorskip(f"{library}.distributions")
    array = pytest.importorskip("torch").tensor if library == "torch" else np.array
    shares = laws.Dirichlet(array(np.ones((2, 2))))
    prior = [
        shares,
        laws.LKJCholesky(2, 1.0),
        laws.VonMises(0.0, 1.0),
        laws.Wishart(array(4.0), array(np.eye(2))),
    ]
    expected = {
        (0, 1): "simplex",
        (2, 3): "simplex",
        (4, 5, 6, 7): "corr_cholesky",
        (8,): ("periodic", -np.pi, np.pi),
        (9, 10, 11, 12): "covariance",
    }
    if library == "numpyro":
        prior[3] = laws.Wishart(array(4.0), scale_matrix=np.eye(2))
        base = laws.Normal(np.zeros(2), 1).to_event(1)
        ordered = laws.TransformedDistribution(base, laws.transforms.OrderedTransform())
        prior += [ordered, laws.LKJ(2, 1.0)]
        expected |= {(13, 14): "ordered", (15, 16, 17, 18): "correlation"}
    assert as_prior(prior).constraints == expected
