"""What the engine asks of a family.

A family works on one block of rows and knows nothing of the design. Rows are the last axis:
`eta` is (k, n), and `y` is (n,), or (m, n) where the response has several columns. Callers silence
floating-point warnings, and take a loss that is not finite to mean "outside the domain".
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from cumulant.families.recipe import Recipe
from cumulant.support.types import Array, Json, Level

if TYPE_CHECKING:
    from cumulant.families.explain import Explanation
    from cumulant.families.links import Link

Curvature: TypeAlias = Literal["observed", "expected"] | None


class Derivatives(NamedTuple):
    """Each row's loss at unit weight and dispersion, and its derivatives.

    The derivatives are by the k predictors and then by the auxiliary parameters. `slope` has a row
    for each. `curvature` maps (i, j), with i >= j, to an entry of the matrix of second derivatives;
    entries that are zero are left out. The arrays are the caller's to overwrite.
    """

    loss: Array
    slope: Array
    curvature: dict[tuple[int, int], Array]


class Family(ABC):
    """A distribution for the response. Instances are never changed: methods return new ones.

    Users need `name`, `explain` and the fitted parameters. The rest is the engine's side.

    >>> import cumulant as cm
    >>> cm.glm("y ~ 1", {"y": [1, 3]}, "gamma").family
    <gamma family: link=log>
    """

    name: str
    link: Link | None = None
    response: Literal["number", "binary", "classes", "ordered", "columns"] = "number"
    support = "a number"  # completes "the response must be ..."
    labels: tuple[Level, ...] = ()  # the response's classes, or the names of its columns
    n_auxiliary = 0  # parameters common to all rows, such as thresholds
    auxiliary: tuple[Any, ...] = ()  # their values, on the scale that the solver works on
    estimates_dispersion = False
    has_deviance = False
    has_density = True
    is_count = False  # `distribution` is of a count, and the response that count over its size
    is_canonical = False  # the observed curvature is the expected one
    is_quadratic = False  # the loss is a sum of squares, so one Newton step is exact
    is_concave_given_auxiliary = False  # in the coefficients, once those are held
    may_recede = False  # there can be no maximum, in ways that `escapes` does not tell
    takes_offset = True
    has_thresholds = False  # the intercept is reported through the auxiliary parameters
    means = (-math.inf, math.inf)  # the ends of the range of each mean
    is_continuous = False
    is_quasi = False  # it states a count's mean and variance alone
    is_softmax = False  # the means are the shares of the predictors' exponentials
    symmetric = False  # adding one number to every predictor changes nothing
    counts_events = False  # the mean is a rate, times any exposure
    gives_risk_ratios = False  # it takes a response of two classes as a count of 0 or 1
    can_be_overdispersed = False  # the variance is a quadratic in the mean, with no scale
    has_mass_at_zero = False  # zero has a probability, and other amounts a density
    mean_is_of_statistic = False  # and not of the response itself
    is_composite = False  # it is made of parts, as `families/parts` has them
    information: Curvature = "expected"  # the curvature that standard errors come from
    ratio_name = "ratio of means"  # the exponential of a coefficient, under the log link

    # Setting up

    def with_link(self, link: str | Link | None) -> Self:
        """The family with this link, or with its default one for None."""
        if link not in (None, "canonical", self.link_name):
            raise ValueError(
                f"The {self.name} family has one link, {self.link_name}. Leave out `link`."
            )
        return self

    def for_response(self, labels: Sequence[Level]) -> Self:
        """The family for a response with these classes or columns. It forgets an earlier fit."""
        return self._with(labels=tuple(labels), auxiliary=())

    def at(self, auxiliary: Sequence[float] | Array) -> Self:
        """The family with these auxiliary parameters."""
        return self._with(auxiliary=tuple(map(float, auxiliary))) if len(auxiliary) else self

    def for_comparison(self) -> Family:
        """The fitted family for the smaller models of a test. R's hold theta at its estimate."""
        return self

    def for_penalty(self) -> Self:
        """The family in a form that a penalty treats evenly."""
        return self

    def settings(self) -> Json:
        """The arguments that construct this family."""
        return {}

    def _with(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed

    @property
    def link_name(self) -> str:
        """The link, as the summary names it."""
        return self.link.name if self.link else "canonical"

    @property
    def mean_link(self) -> Link | None:
        """The link, if there is a single mean that it ties to a single predictor."""
        return None

    @property
    def n_held_in_tests(self) -> int:
        """How many auxiliary parameters `for_comparison` holds. They cost no degree of freedom."""
        return 0

    @property
    def weights_are_precisions(self) -> bool:
        """Whether a row's weight divides its variance."""
        return self.estimates_dispersion

    @property
    def predictors(self) -> tuple[Level, ...] | None:
        """A label for each column of coefficients, or None where there is one, unlabelled."""
        return self.labels if self.response == "columns" else None

    @property
    def n_predictors(self) -> int:
        """The number of columns of coefficients."""
        return len(self.predictors or [None])

    @property
    def outcomes(self) -> tuple[Level, ...] | None:
        """A label for each row of `mean`, or None where there is one, unlabelled."""
        return self.predictors

    # Fitting

    def packed(self, y: Array, trials: Array | None, weights: Array | None) -> Array:
        """The response in the form that the other methods take."""
        return y

    def trials_of(self, y: Array) -> Array | None:
        """Each row's number of trials, if the response itself shows it."""
        return None

    @abstractmethod
    def supports(self, y: Array) -> Array:
        """Whether each row's response is possible."""

    def statistic(self, y: Array) -> Array:
        """Functions of the response, (s, n), whose weighted means `start` is given."""
        return np.atleast_2d(y)

    @abstractmethod
    def start(self, means: Array) -> Array:
        """Predictors, then auxiliary parameters, that are valid for every row and fit roughly."""

    @abstractmethod
    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        """The loss is the negative log density, up to a term that depends on y alone."""

    def third(self, y: Array, eta: Array, variances: Array) -> Array:
        """The slopes of the one predictor's observed curvature, as `Derivatives.slope` has them.

        They are central differences, over a small part of each predictor's standard error.
        """
        step = 1e-4 * np.sqrt(np.abs(variances)) + 1e-9 * np.abs(eta[0]) + 1e-300
        above, below = (
            self.derivatives(y, eta + way, "observed").curvature for way in (step, -step)
        )
        slopes = np.zeros((1 + self.n_auxiliary, len(step)))
        for i in (i for i, j in above if not j):
            slopes[i] = (above[i, 0] - below[i, 0]) / (2 * step)
        return slopes

    @property
    def is_concave(self) -> bool:
        """Whether the log-likelihood is concave for any data, so that it has one peak at most."""
        return self.is_canonical

    @property
    def domain(self) -> tuple[float, float]:
        """The open interval that a single predictor must lie in."""
        return -math.inf, math.inf

    def inside(self, eta: Array) -> Array:
        """The nearest predictors within the domain."""
        low, high = self.domain
        return np.asarray(np.clip(eta, np.nextafter(low, high), np.nextafter(high, low)))

    def margins(self, y: Array, eta: Array, auxiliary: Array) -> Array:
        """Linear functions, (m, n), of a row's predictors and the auxiliary parameters.

        The row's loss depends on the parameters through these alone.
        """
        return np.vstack([eta, np.repeat(auxiliary[:, None], eta.shape[1], axis=1)])

    def escapes(self, y: Array) -> Array | None:
        """Which margins lower the loss for ever as they grow, or None if none can.

        The data is separated if these can grow while no margin falls (Albert and Anderson 1984).
        """
        return None

    def limit(self) -> Family | None:
        """The family that this one becomes as its last parameter grows without bound, if any."""
        return None

    def departure(self, y: Array, eta: Array) -> Array:
        """Each row's part in a score test of the `limit`, (3, n): twice the score for the last
        parameter's reciprocal, twice its information, and a size that bounds the rounding error."""
        raise NotImplementedError

    def largest_auxiliary(self, means: Array) -> float:
        """The value of the last parameter beyond which only rounding keeps it finite."""
        return math.inf

    # Results

    def observed(self, y: Array) -> Array:
        """What `mean` is the expected value of."""
        return y if self.response == "columns" else self.statistic(y)

    def variance(self, mu: Array) -> Array:
        """The variance function, where there is a `mean_link`."""
        raise NotImplementedError

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """The expected response (or statistic, or class probabilities), a row for each outcome."""

    def limiting_mean(self, eta: Array, drift: Array, auxiliary_drift: Array) -> Array:
        """The mean at eta + t * drift as t grows. A drift below `NO_DRIFT` counts as none."""
        return self.mean(limit(eta, drift))

    def deviance(self, y: Array, eta: Array) -> Array:
        """Each row's unit deviance, where `has_deviance`."""
        return 2 * self.derivatives(y, eta).loss

    def pearson(self, y: Array, eta: Array) -> Array:
        """Pearson residuals at unit weight, (k, n)."""
        raise ValueError(f"The {self.name} family has no Pearson residuals.")

    def log_base(self, y: Array) -> Array | float:
        """The log density plus the loss: the term that depends on y alone."""
        return 0.0

    def log_density(
        self, y: Array, eta: Array, weights: Array, trials: Array | None, dispersion: Any
    ) -> Array:
        """Each row's part in the log-likelihood. The weights include the trials."""
        return weights * (self.log_base(y) - self.derivatives(y, eta).loss)

    def distribution(self, eta: Array, size: Array, dispersion: Any) -> Any:
        """The rows' distributions, as a frozen `scipy.stats` one, for a response of one column.

        `size` is the number of trials, the time at risk of a rate, or the variance weight.
        """
        raise ValueError(f"The {self.name} family has no distribution to draw from or invert.")

    def sample(self, eta: Array, size: Array, dispersion: Any, rng: np.random.Generator) -> Array:
        """A response for each row, shaped like `y`; a count of successes for a binomial."""
        draws = self.distribution(eta, size, dispersion).rvs(eta.shape[1], random_state=rng)
        return np.asarray(draws)

    @property
    def auxiliary_names(self) -> list[str]:
        """A name for each value that `report` gives."""
        return []

    def report(self, auxiliary: Array) -> tuple[Array, Array]:
        """The auxiliary parameters as users know them, and the derivative of each."""
        return auxiliary, np.ones_like(auxiliary)

    def fitted(self, reported: Array, dispersion: Any) -> Self:
        """The family as `fit.family` shows it, given the values from `report`."""
        return self

    @abstractmethod
    def recipe(self) -> Recipe:
        """The mathematics that `explain` shows. Tests hold it to `derivatives`."""

    def explain(self) -> Explanation:
        """The density in exponential-family form, and all that follows from it.

        It prints as text, and a notebook typesets it.

        >>> import cumulant as cm
        >>> "a(eta) = -theta*log(1 - exp(eta))" in str(cm.NegativeBinomial(2).explain())
        True
        """
        from cumulant.families.explain import Explanation

        title = f"The {self.name} family, with the {self.link_name} link"
        title_or_none = None if self.name == "custom" else title
        return Explanation(self.recipe(), title_or_none, self.estimates_dispersion)

    def __repr__(self) -> str:
        settings = "".join(f"{name}={value!r}, " for name, value in self.settings().items())
        return f"<{self.name} family: {settings}link={self.link_name}>"


# Directions of separation are scaled so that the margins that grow do so much faster than this.
NO_DRIFT = 1e-9


def limit(values: Array, drift: Array) -> Array:
    """values + t * drift as t grows."""
    return np.where(np.abs(drift) > NO_DRIFT, np.copysign(np.inf, drift), values)
