"""The laws from which ``calibrate`` draws the parameters of its simulations."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh, solve_triangular

from skcalib._core.bounds import log_jacobian
from skcalib._core.random import make_rng
from skcalib._core.typing import Array
from skcalib.calibration._calibrate.space import Space
from skcalib.interop import Prior, as_prior
from skcalib.simulation import draw_theta, proposal_order

_MIN_ACCEPTANCE = 0.01
_OFFSET_BUDGET = 0.5  # The variance of the log weights that a centre may cost.


class Normal(NamedTuple):
    """A normal law on the unconstrained scale."""

    mean: Array
    covariance: Array

    @classmethod
    def fit(cls, z: Array, whole: Array) -> "Normal":
        """Match the moments of points (n, d), with a covariance of full rank."""
        n, d = z.shape
        covariance = np.cov(z.T).reshape(d, d) + np.diag(whole / 4)
        ridge = 1e-9 if n > 5 * d else min(1, d / n)
        diagonal = np.diag(np.diag(covariance))
        return cls(z.mean(axis=0), covariance + ridge * (diagonal - covariance))

    def margin(self, columns: Array) -> "Normal":
        """Return the law of some coordinates."""
        return Normal(self.mean[columns], self.covariance[columns][:, columns])

    def log_kernel(self, z: Array) -> Array:
        """Return the log density at points (n, d), less that at the mean."""
        root = np.linalg.cholesky(self.covariance)
        standard = solve_triangular(root, (z - self.mean).T, lower=True)
        return -np.sum(standard**2, axis=0) / 2


class Proposal(Prior):
    """The prior itself; subclasses draw from elsewhere, within its support."""

    exact = True  # Whether log_ratio is the true one, or only fit for weights.

    def __init__(self, space: Space) -> None:
        self.space, self.names, self.bounds = space, space.names, space.bounds
        self.has_density = space.prior.has_density

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return draws (n, n_params)."""
        return self.space.prior.sample(n, rng)

    def log_prob(self, theta: Array) -> Array:
        """Return the log density at (n, n_params), up to a constant."""
        if not self.has_density:
            raise TypeError("The density of this proposal is not known.")
        theta = np.asarray(theta, dtype=np.float64)
        return self.space.prior.log_prob(theta) + self.log_ratio(theta)

    def log_ratio(self, theta: Array, *, joint: bool = True) -> Array:
        """Return the log of proposal over prior at (n, n_params), up to a constant.

        It is -inf where no truth can lie. With ``joint=False`` it leaves out the
        nuisance parameters, whose proposal then stands in for their prior.
        """
        return np.zeros(len(theta))


class GivenProposal(Proposal):
    """A user's distribution, cut to the prior's support."""

    def __init__(self, space: Space, law: Any) -> None:
        super().__init__(space)
        self.law = as_prior(law, "proposal")
        self._order = np.argsort(proposal_order(space.prior, self.law))
        self.exact = self.has_density = self.has_density and self.law.has_density

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return draws (n, n_params)."""
        return draw_theta(_Support(self.space), self.law, n, rng)

    def log_ratio(self, theta: Array, *, joint: bool = True) -> Array:
        """Return the joint ratio, as the margins are unknown; 0 without densities."""
        if not self.exact:
            return super().log_ratio(theta)
        log_proposal = self.law.log_prob(theta[:, self._order])
        return _difference(log_proposal, self.space.prior.log_prob(theta))


class _Support(Prior):
    """The support of a prior that a user's bounds, or a box, narrow down."""

    has_density = True

    def __init__(self, space: Space, box: Array | None = None) -> None:
        self.space, self.names = space, space.prior.names
        self.box = space.bounds if box is None else box

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.space.pool[:n]

    def log_prob(self, theta: Array) -> Array:
        low, high = self.box.T
        inside = np.all((theta >= low) & (theta <= high) & np.isfinite(theta), axis=1)
        return np.where(inside & self.space.allows(theta), 0, -np.inf)


class _Inflated(Prior):
    """A normal law, or else points, on the unconstrained scale of free parameters."""

    def __init__(self, space: Space, normal: Normal, points: Array | None) -> None:
        self.space, self.normal, self.points = space, normal, points

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        space = self.space
        if self.points is None:
            z = rng.multivariate_normal(*self.normal, n, method="cholesky")
        else:
            z = rng.choice(self.points, n)
        return space.points(z)


class InflatedProposal(Proposal):
    """A posterior made wider: its normal fit or, if ``resample``, its own draws."""

    def __init__(
        self, space: Space, draws: Array, inflate: float, *, resample: bool
    ) -> None:
        super().__init__(space)
        z, posterior = _fit_posterior(space, draws)
        self._inflated = np.isin(np.arange(len(space.free)), space.target)
        if not resample and not self._is_separable():
            self._inflated = space.free
        factor = np.where(self._inflated[space.free], inflate, 1.0)
        normal = Normal(posterior.mean, np.outer(factor, factor) * posterior.covariance)
        pool = space.unconstrain(space.pool)[:, space.free]
        self._prior_fit = Normal.fit(pool, space.whole[space.free])
        points = posterior.mean + factor * (z - posterior.mean) if resample else None
        if not resample:
            columns = np.flatnonzero(self._inflated[space.free])
            normal = _keep_within(self._prior_fit, normal, posterior, columns)
        self._law = _Inflated(space, normal, points)
        box = None
        if not space.has_bounds:  # The simulator may fail on values never seen.
            seen = np.vstack([space.pool, draws])
            box = np.column_stack([seen.min(axis=0), seen.max(axis=0)])
        self._support = _Support(space, box)
        self.has_density &= space.has_density and not (resample or space.whole.any())
        self.exact = self.has_density

    def _is_separable(self) -> bool:
        """Tell whether the target is independent of the nuisance under the prior."""
        space = self.space
        if self._inflated[space.free].all() or not space.prior.has_density:
            return True
        a, b = space.pool[:20], space.pool[20:40]
        crossed = np.where(space.with_dependents(self._inflated), [a, b], [b, a])
        before, after = (sum(map(space.prior.log_prob, p)) for p in ([a, b], crossed))
        return bool(np.allclose(before, after, rtol=1e-5, atol=1e-3))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return draws (n, n_params)."""
        return draw_theta(self._support, self._law, n, rng)

    def acceptance(self) -> float:
        """Return the share of the uncut law that the prior allows."""
        theta = self._law.sample(100, make_rng(0, "acceptance"))
        return float(np.mean(self._support.log_prob(theta) == 0))

    def log_ratio(self, theta: Array, *, joint: bool = True) -> Array:
        """Return the ratio; a normal fit stands in for any density that is unknown."""
        space = self.space
        used = space.free if joint else self._inflated
        columns = np.flatnonzero(used[space.free])
        z = space.unconstrain(theta)[:, used]
        log_proposal = self._law.normal.margin(columns).log_kernel(z)
        if not space.has_density:
            return log_proposal - self._prior_fit.margin(columns).log_kernel(z)
        theta = np.where(space.with_dependents(used), theta, space.pool[0])
        log_prior = space.prior.log_prob(theta) + space.constraints.log_jacobian(theta)
        return _difference(
            log_proposal, log_prior + log_jacobian(z, space.limits[used])
        )


class TiltedProposal(Proposal):
    """The prior times a normal kernel, by rejection, for priors of any form.

    The kernel is the ratio of the two laws, so that is exact without a density.
    """

    def __init__(self, space: Space, draws: Array, inflate: float) -> None:
        super().__init__(space)
        posterior = _fit_posterior(space, draws)[1]
        self._kernel = Normal(posterior.mean, inflate**2 * posterior.covariance)
        self._chance = np.exp(self.log_ratio(space.pool))

    def acceptance(self) -> float:
        """Return the share of the prior's draws that are kept."""
        return float(self._chance.mean())

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return draws (n, n_params)."""
        kept = np.empty((0, len(self.space.names)))
        while len(kept) < n:
            theta = self.space.prior.sample(2 * n, rng)
            accepted = -rng.standard_exponential(2 * n) < self.log_ratio(theta)
            kept = np.vstack([kept, theta[accepted]])
        return kept[:n]

    def log_ratio(self, theta: Array, *, joint: bool = True) -> Array:
        """Return the log kernel."""
        return self._kernel.log_kernel(
            self.space.unconstrain(theta)[:, self.space.free]
        )


def around_posterior(space: Space, draws: Array, inflate: float, kind: str) -> Proposal:
    """Return the proposal ``"normal"`` or ``"draws"`` around draws (n, n_params)."""
    inflated = InflatedProposal(space, draws, inflate, resample=kind == "draws")
    if kind == "draws" or (inflated.exact and inflated.acceptance() > 0):
        return inflated
    tilted = TiltedProposal(space, draws, inflate)
    return tilted if tilted.acceptance() >= _MIN_ACCEPTANCE else inflated


def _fit_posterior(space: Space, draws: Array) -> tuple[Array, Normal]:
    """Return the free parameters on the unconstrained scale, and their normal fit."""
    z = space.unconstrain(draws)
    stuck = space.free & ~space.whole & (np.ptp(z, axis=0) == 0)
    if stuck.any():
        raise ValueError(
            f"The draws of {space.names[np.argmax(stuck)]} at the observed data are "
            "all equal, so there is nothing to inflate. Check that the sampler moves, "
            'or pass a distribution or "prior" as the proposal.'
        )
    return z[:, space.free], Normal.fit(z[:, space.free], space.whole[space.free])


def _keep_within(
    prior: Normal, law: Normal, posterior: Normal, columns: Array
) -> Normal:
    """Narrow ``law`` in ``columns`` to the prior's width, and draw it inwards.

    Simulations that the prior would hardly make end with no weight. Where the
    posterior is much narrower than the prior, nothing changes.
    """
    prior, inner = prior.margin(columns), law.margin(columns)
    unit = np.sqrt(np.diag(prior.covariance))
    units = np.outer(unit, unit)
    variance, axes = eigh(inner.covariance / units, prior.covariance / units)
    axes = axes / unit[:, None]  # Along these, the prior is standard normal.
    narrow = np.sum(axes * (posterior.margin(columns).covariance @ axes), axis=0)
    narrow = np.minimum(narrow, 1)
    offset = (inner.mean - prior.mean) @ axes
    pulls = np.append(0, np.geomspace(0.05, 50, 60))[:, None] * (variance > 0.5)
    offsets = offset / (1 + pulls * narrow)
    cost = offsets**2 @ (narrow * (variance > 0.5))
    offset = offsets[np.argmax(cost <= max(_OFFSET_BUDGET, cost[-1]))]
    back = np.linalg.inv(axes).T
    mean, change = law.mean.copy(), np.eye(len(law.mean))
    mean[columns] = prior.mean + back @ offset
    change[np.ix_(columns, columns)] = back / np.sqrt(np.maximum(variance, 1)) @ axes.T
    return Normal(mean, change @ law.covariance @ change.T)


def _difference(log_proposal: Array, log_prior: Array) -> Array:
    """Subtract log densities; where either is not finite, no truth is ever drawn."""
    possible = np.isfinite(log_proposal) & np.isfinite(log_prior)
    ratio = np.full(len(log_prior), -np.inf)
    return np.subtract(log_proposal, log_prior, out=ratio, where=possible)
