"""Random effects, against closed forms, dense algebra, quadrature, statsmodels and invariances."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import cumulant as cm
from cumulant.cli import main


def simulated(n=160, levels=10, seed=0):
    rng = np.random.default_rng(seed)
    g, h, x = np.arange(n) % levels, rng.integers(6, size=n), rng.normal(size=n)
    a, b = rng.normal(0, [[0.8], [0.5]], (2, levels))
    eta = 0.3 + 0.5 * x + a[g] + b[g] * x + rng.normal(0, 0.5, 6)[h]
    mu, p, m = np.exp(eta), special.expit(eta), rng.integers(1, 5, n)
    columns = {
        "g": g,
        "h": h,
        "x": x,
        "f": rng.choice(["a", "b", "c"], n),
        "t": rng.uniform(1, 2, n),
        "m": m,
        "y": eta + rng.normal(size=n),
        "count": rng.negative_binomial(3, 3 / (3 + mu)),
        "hits": rng.binomial(m, p),
        "yes": rng.binomial(1, p),
        "size": rng.gamma(4, mu / 4),
        "share": rng.beta(8 * p, 8 - 8 * p).clip(1e-3, 1 - 1e-3),
        "grade": np.digitize(eta + rng.logistic(size=n), [-0.5, 1]),
    }
    return pd.DataFrame(columns)


ROWS = simulated()
NEW_LEVEL = ROWS.head(1).assign(g=99)


def glm(formula, family="gaussian", rows=ROWS, **options):
    return cm.glm(formula, rows, family, **options)


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(np.ravel(actual), np.ravel(expected), tolerance, tolerance)


def same(one, other):
    close(one.loglik, other.loglik, 1e-7)
    close([one.coef["x"], one.se["x"]], [other.coef["x"], other.se["x"]])


def slopes(function, at, step=1e-4):
    steps = step * np.eye(len(at))
    return np.array([(function(at + h) - function(at - h)) / (2 * step) for h in steps])


def curvature(function, at):
    return slopes(lambda z: slopes(function, z), at)


# Linear models


def test_a_balanced_layout_gives_the_analysis_of_variance():
    fit, groups = glm("y ~ (1 | g)"), ROWS.groupby("g")["y"]
    within, between, own = groups.var().mean(), 16 * groups.mean().var(), fit.random["g"]
    variance = (between - within) / 16
    close([fit.dispersion, own.sd.item() ** 2], [within, variance])
    close(fit.table().loc["Intercept", ["se", "df"]], [np.sqrt(between / 160), 9])
    close(own.effects, (1 - within / between) * (groups.mean() - ROWS["y"].mean()))
    close(own.se, np.full(10, (1 / variance + 16 / within) ** -0.5))
    close(own.icc, variance / (variance + within))
    assert "restricted log" in str(fit)
    assert "restricted" not in str(glm("y ~ (1 | g)", reml=False))


@pytest.mark.parametrize("reml", [True, False])
def test_slopes_agree_with_statsmodels(reml):
    from statsmodels.formula.api import mixedlm

    fit = glm("y ~ x + f + (x | g)", reml=reml)
    theirs = mixedlm("y ~ x + f", ROWS, groups="g", re_formula="x").fit(reml=reml, gtol=1e-8)
    close(fit.loglik, theirs.llf, 1e-7)
    close(fit.coef, theirs.fe_params[fit.coef.index])
    close(fit.random["g"].sd ** 2, np.diag(theirs.cov_re), 1e-3)
    close(fit.random["g"].effects, pd.DataFrame(theirs.random_effects).T, 1e-3)
    close(fit.aic, -2 * fit.loglik + 2 * 8)


class Dense:
    """y ~ x + (x | g) with weights, as functions of the three covariances and the dispersion."""

    def __init__(self):
        self.fit, x = glm("y ~ x + (x | g)", weights="t"), ROWS["x"].to_numpy()
        levels, own = np.eye(10)[ROWS["g"]], self.fit.random["g"]
        self.X, self.Z = np.c_[x**0, x], np.c_[levels, levels * x[:, None]]
        S = np.outer(own.sd, own.sd) * own.correlation.to_numpy()
        self.at = np.array([S[0, 0], S[0, 1], S[1, 1], self.fit.dispersion])
        self.information = -curvature(self.loglik, self.at)

    def prior(self, p):
        return np.kron([p[:2], p[1:3]], np.eye(10))

    def loglik(self, p):
        V = self.Z @ self.prior(p) @ self.Z.T + np.diag(p[3] / ROWS["t"])
        W, X, y = np.linalg.inv(V), self.X, ROWS["y"].to_numpy()
        e = y - X @ np.linalg.solve(A := X.T @ W @ X, X.T @ W @ y)
        logs = np.linalg.slogdet(V)[1] + np.linalg.slogdet(A)[1] + 158 * np.log(2 * np.pi)
        return -(logs + e @ W @ e) / 2

    def variance(self, p, row):
        M = np.c_[self.X, self.Z]
        A = M.T @ (M * ROWS[["t"]].to_numpy()) / p[3]
        A[2:, 2:] += np.linalg.inv(self.prior(p))
        return row @ np.linalg.solve(A, row)

    def df(self, variance):
        by = slopes(variance, self.at)
        return 2 * variance(self.at) ** 2 / (by @ np.linalg.solve(self.information, by))


@pytest.fixture(scope="module")
def dense():
    return Dense()


def test_weights_divide_the_residual_variance(dense):
    close(dense.fit.loglik, dense.loglik(dense.at), 1e-9)
    close(slopes(dense.loglik, dense.at), np.zeros(4), 2e-3)


def test_satterthwaite_in_tables_tests_and_margins(dense):
    fit, unit = dense.fit, np.eye(22)[1]
    row, df = fit.table().loc["x"], dense.df(lambda p: dense.variance(p, unit))
    close(row[["se", "df"]], [dense.variance(dense.at, unit) ** 0.5, df], 1e-3)
    close(fit.confint().loc["x"], stats.t.interval(0.95, df, row["estimate"], row["se"]))
    close(fit.test("x")["pvalue"] / row["pvalue"], 1)
    fit = glm("y ~ f + (1 | g)")
    close(fit.margins()[["pvalue", "lower"]], fit.table()[["pvalue", "lower"]].iloc[1:], 1e-8)


@pytest.mark.parametrize("kind", ["mean", "observation"])
@pytest.mark.parametrize("level", ["fitted", "zero", "new"])
def test_each_interval_has_its_own_degrees_of_freedom(dense, level, kind):
    row = np.r_[dense.X[0], dense.Z[0] * (level == "fitted")]

    def variance(p):
        new = dense.Z[0] @ dense.prior(p) @ dense.Z[0] * (level == "new")
        return dense.variance(p, row) + new + p[3] / ROWS["t"][0] * (kind == "observation")

    rows, given = (NEW_LEVEL, {"unseen": "average"}) if level == "new" else (ROWS[:1], {})
    given |= {"random": "zero"} if level == "zero" else {}
    mean, _, upper = dense.fit.predict_interval(rows, kind, **given).iloc[0]
    close(upper - mean, stats.t.ppf(0.975, dense.df(variance)) * variance(dense.at) ** 0.5)


def test_limits_of_a_variance_are_where_the_profile_falls():
    fit, groups = glm("y ~ (1 | g)"), ROWS.groupby("g")["y"]
    within, between = 15 * groups.var().sum(), 9 * 16 * groups.mean().var()

    def profile(sd):
        def loss(noise):
            both = noise + 16 * sd**2
            return 150 * np.log(noise) + within / noise + 9 * np.log(both) + between / both

        return optimize.minimize_scalar(loss, bounds=(0.1, 10)).fun

    rises = [profile(end) - profile(fit.random["g"].sd.item()) for end in _limits(fit)]
    close(rises, [stats.chi2.ppf(0.95, 1)] * 2, 1e-3)


def _limits(fit):
    return fit.random["g"].confint().iloc[0]


@pytest.mark.parametrize("terms", ["(1 | g) + (1 | k)", "(1 | g) | k", "C(k) + (1 | g)"])
def test_large_groupings_agree_with_dense_algebra(terms):
    rows, rng = simulated(840, 210), np.random.default_rng(1)
    rows["k"] = rng.permutation(840) % 205
    rows["y"] += rng.normal(size=205)[rows["k"]]
    fit = glm(f"y ~ x + {terms}", rows=rows)
    V = fit.dispersion * np.eye(840)
    for name, own in fit.random.items():
        V += own.sd.item() ** 2 * np.equal.outer(*[rows[name].to_numpy()] * 2)
    X = np.c_[rows["x"], np.ones(840) if "k" in fit.random else np.eye(205)[rows["k"]]]
    WX = np.linalg.solve(V, X)
    covariance = np.linalg.inv(X.T @ WX)
    close(fit.coef["x"], (covariance @ WX.T @ rows["y"].to_numpy())[0], 1e-7)
    close(fit.se["x"], covariance[0, 0] ** 0.5, 1e-7)


# Other families

M, T = ROWS[["m"]].to_numpy(), ROWS[["t"]].to_numpy()
# The response, its options, its own parameters, and its log density by them and the predictor.
FAMILIES = {
    "poisson": (
        "count",
        {"exposure": "t"},
        lambda fit: [],
        lambda y, eta: stats.poisson.logpmf(y, T * np.exp(eta)),
    ),
    "binomial": (
        "hits",
        {"trials": "m", "link": "probit"},
        lambda fit: [],
        lambda y, eta: stats.binom.logpmf(y, M, special.ndtr(eta)),
    ),
    "negative_binomial": (
        "count",
        {},
        lambda fit: [fit.family.theta],
        lambda y, eta, theta: stats.nbinom.logpmf(y, theta, theta / (theta + np.exp(eta))),
    ),
    "gamma": (
        "size",
        {},
        lambda fit: [fit.dispersion],
        lambda y, eta, phi: stats.gamma.logpdf(y, 1 / phi, scale=phi * np.exp(eta)),
    ),
    "beta": (
        "share",
        {},
        lambda fit: [fit.family.precision],
        lambda y, eta, k: stats.beta.logpdf(y, k * special.expit(eta), k * special.expit(-eta)),
    ),
    "ordinal": (
        "grade",
        {},
        lambda fit: list(fit.family.thresholds),
        lambda y, eta, *cuts: np.log(
            special.expit(np.r_[cuts, np.inf][y] - eta)
            - special.expit(np.r_[-np.inf, cuts][y] - eta)
        ),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_quadrature_maximises_the_integral_and_takes_errors_from_it(family):
    response, options, own, density = FAMILIES[family]
    fit = glm(f"{response} ~ x + (1 | g)", family, quadrature=15, **options)
    nodes, p = np.linspace(-4.5, 4.5, 151), len(fit.coef)
    X, levels = np.c_[np.ones(160), ROWS["x"]][:, -p:], np.eye(10)[ROWS["g"]].T

    def loglik(z):
        logs = density(ROWS[[response]].to_numpy(), (X @ z[:p])[:, None] + z[p] * nodes, *z[p:][1:])
        logs = levels @ logs.clip(min=-1e3) + stats.norm.logpdf(nodes)
        return special.logsumexp(logs, axis=1, b=0.06).sum()

    at = np.r_[fit.coef, fit.random["g"].sd, own(fit)]
    covariance = np.linalg.inv(-curvature(loglik, at))
    close(fit.loglik, loglik(at), 1e-6)
    close(covariance @ slopes(loglik, at), 0 * at, 1e-3)
    close(fit.se, np.sqrt(covariance.diagonal()[:p]), 1e-3)


def test_laplace_with_crossed_groupings():
    fit = glm("count ~ x + (1 | g) + (1 | h)", "poisson")
    Z, parts = np.c_[np.eye(10)[ROWS["g"]], np.eye(6)[ROWS["h"]]], fit.random.values()
    b = np.concatenate([own.effects["Intercept"] for own in parts])
    sds, mu = np.repeat([own.sd.item() for own in parts], [10, 6]), fit.fitted.to_numpy()
    H = Z.T @ (Z * mu[:, None]) + np.diag(sds**-2)
    joint = stats.poisson.logpmf(ROWS["count"], mu).sum() + stats.norm.logpdf(b, 0, sds).sum()
    close(Z.T @ (ROWS["count"] - mu), b / sds**2)
    close(fit.loglik, joint - np.linalg.slogdet(H / (2 * np.pi))[1] / 2, 1e-8)
    close(fit.random["g"].se, np.sqrt(np.linalg.inv(H).diagonal()[:10]))


def linear_counts(seed, base, sd, slope):
    rng = np.random.default_rng(seed)
    g, x = np.arange(240) % 12, rng.uniform(0, 1, 240)
    mu = np.maximum(base + slope * x + rng.normal(0, sd, 12)[g], 0.05)
    return {"g": g, "x": x, "y": rng.poisson(mu)}


def test_an_identity_link_with_small_counts_starts_inside_the_valid_means():
    fit = glm("y ~ x + (1 | g)", "poisson", linear_counts(0, 0.5, 0.2, 2), link="identity")
    glmmtmb = [0.3065587, 2.276334, 0.2272928]
    close([*fit.coef, fit.random["g"].sd.item()], glmmtmb)
    close(fit.loglik, -343.1764, 1e-6)


def test_effects_that_take_a_mean_to_zero_are_refused():
    with pytest.raises(cm.DataError, match="edge of what the poisson family allows"):
        glm("y ~ x + (1 | g)", "poisson", linear_counts(0, 1, 0.4, 3), link="identity")


def test_the_bias_of_laplace_is_measured():
    rng = np.random.default_rng(0)
    g = np.arange(3000) // 2
    rows = {"g": g, "y": rng.normal(0, 2.5, 1500)[g] > rng.logistic(size=3000)}
    with pytest.warns(cm.DataWarning, match="quadrature=15"):
        glm("y ~ (1 | g)", "binomial", rows)
    assert (
        abs(glm("y ~ (1 | g)", "binomial", rows, quadrature=15).random["g"].sd.item() - 2.5) < 0.4
    )


# Invariances


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("(x || g)", "(1 | g) + (0 + x | g)"),
        ("(1 | g/h)", "(1 | g) + (1 | h:g)"),
        ("(x | g)", "(I(x + 2000) | g)"),
        ("C(h) + (1 | g)", "(1 | g) | h"),
    ],
)
def test_two_spellings_of_a_model(one, other):
    same(*(glm(f"count ~ x + {terms}", "poisson") for terms in (one, other)))


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("grade", "ordinal")])
def test_frequencies_repeat_rows(response, family):
    formula, repeated = f"{response} ~ x + (1 | g)", ROWS.loc[ROWS.index.repeat(ROWS["m"])]
    same(glm(formula, family, frequencies="m"), glm(formula, family, repeated))


def test_a_family_of_ones_own():
    own = cm.ExponentialFamily(statistic="y", log_partition="exp(eta)", log_base="-loggamma(y+1)")
    same(glm("count ~ x + (1 | g)", own), glm("count ~ x + (1 | g)", "poisson"))


def test_a_given_dispersion():
    fit = glm("y ~ x + (1 | g)")
    same(fit, glm("y ~ x + (1 | g)", dispersion=fit.dispersion))


def test_an_infinite_theta_is_the_poisson_fit():
    with pytest.warns(cm.BoundaryWarning, match="theta is infinite"):
        fit = glm("hits ~ x + (1 | g)", "negative_binomial", exposure="m")
    same(fit, glm("hits ~ x + (1 | g)", "poisson", exposure="m"))


def test_aliased_and_separated_terms():
    with pytest.warns(cm.RankWarning):
        same(glm("y ~ x + I(2 * x) + (1 | g)"), glm("y ~ x + (1 | g)"))
    with pytest.warns(cm.SeparationWarning, match=r"f\[T.b\]"):
        fit = glm("I(count * (f != 'b')) ~ x + f + (1 | g)", "poisson")
    same(fit, glm("count ~ x + f + (1 | g)", "poisson", ROWS[ROWS["f"] != "b"]))


def test_a_variance_of_zero_is_the_plain_fit():
    rows = ROWS.assign(y=ROWS["y"] - ROWS.groupby("g")["y"].transform("mean"))
    with pytest.warns(cm.BoundaryWarning, match="variance of zero"):
        fit = glm("y ~ x + (1 | g)", rows=rows)
    assert fit.converged
    assert fit.random["g"].sd.item() == _limits(fit)["lower"] == 0
    plain = glm("y ~ x", rows=rows)
    close(fit.table().drop(columns="df"), plain.table())
    close(fit.predict_interval(rows, "observation"), plain.predict_interval(rows, "observation"))


def test_groupings_that_are_alike():
    with pytest.warns(cm.DataWarning, match="divide the rows alike"):
        same(glm("y ~ x + (1 | g/h)", rows=ROWS.assign(h=1)), glm("y ~ x + (1 | g)"))


# Refusals


@pytest.mark.parametrize(
    ("formula", "family", "options", "words"),
    [
        ("y ~ (1 | one)", "gaussian", {}, "one level"),
        ("y ~ (1 | x)", "gaussian", {}, "a level for each"),
        ("yes ~ (1 | x)", "binomial", {}, "a level for each"),
        ("count ~ (t | x)", "poisson", {}, "only 160 rows"),
        ("y ~ (x | g) + (t | g)", "gaussian", {}, "Two brackets"),
        ("y ~ C(g) + (1 | g)", "gaussian", {}, "its own effect"),
        ("count ~ C(g) + (1 | g)", "poisson", {"reml": True}, "its own effect"),
        ("I(x > 0) ~ x + (1 | g)", "binomial", {}, "separation"),
        ("I(0 * count) ~ x + (1 | g)", "poisson", {}, "separation"),
        ("I(1.0 * g) ~ (1 | g)", "gaussian", {}, "exactly"),
        ("count ~ (1 | g)", "quasipoisson", {}, "no likelihood"),
        ("f ~ (1 | g)", "multinomial", {}, "several predictors"),
        ("count ~ (x | g)", "poisson", {"quadrature": 5}, "one random effect"),
        ("y ~ (1 | g)", "gaussian", {"prior": "weak"}, "do not go with"),
        ("y ~ x", "gaussian", {"reml": True}, "are for random effects"),
    ],
)
def test_refusals(formula, family, options, words):
    with pytest.raises(ValueError, match=words):
        glm(formula, family, ROWS.assign(one=1), **options)


def test_what_needs_independent_rows_is_refused():
    fit = glm("count ~ x + (1 | g)", "poisson")
    for call in fit.robust, fit.bootstrap, fit.overdispersion, lambda: fit.confint(0.9, "profile"):
        with pytest.raises(ValueError, match="with random effects has no"):
            call()
    with pytest.raises(ValueError, match="solver of their own"):
        cm.compare_solvers("count ~ x + (1 | g)", ROWS, "poisson")


# Tests of terms


def test_ordinary_terms_are_tested_by_maximum_likelihood():
    for small, large in ("1", "x"), ("0", "0 + x"):
        formulas = [f"y ~ {terms} + (1 | g)" for terms in (small, large)]
        rise = 2 * np.diff([glm(formula, reml=False).loglik for formula in formulas])
        close(cm.anova(*map(glm, formulas))["statistic"].iloc[1], rise)
        close(glm(formulas[1]).drop1()["statistic"], rise)


def test_a_variance_is_tested_on_its_boundary():
    small, large = glm("y ~ x + (1 | g)"), glm("y ~ x + (x | g)")
    rise, test = 2 * (large.loglik - small.loglik), cm.anova(small, large).iloc[1]
    close([test["statistic"], test["pvalue"] / stats.chi2.sf(rise, [1, 2]).mean()], [rise, 1])


def test_anova_compares_the_columns_as_well_as_their_names():
    small, formula = glm("y ~ x + (1 | g)"), "y ~ x + (1 | g) + (1 | h)"
    rescaled = cm.anova(small, glm(formula, rows=ROWS.assign(x=100 * ROWS["x"])))
    close(rescaled["loglik"].iloc[1], glm(formula, reml=False).loglik)
    with pytest.raises(cm.DataError, match="differ in the random effect"):
        cm.anova(small, glm("y ~ x + f + (1 | g)", rows=ROWS.assign(g=ROWS["g"] // 2)))


# Predictions


def test_predictions_with_and_without_the_effects():
    fit = glm("count ~ x + (1 | g)", "poisson")
    own, zero = fit.random["g"], np.exp(fit.coef["Intercept"] + fit.coef["x"] * ROWS["x"])
    average = zero * np.exp(own.sd.item() ** 2 / 2)
    close(fit.predict(ROWS), zero * np.exp(own.effects["Intercept"].to_numpy()[ROWS["g"]]), 1e-9)
    close(fit.predict(ROWS[["x"]], random="zero"), zero, 1e-9)
    close(fit.predict(ROWS[["x"]], random="average"), average, 1e-9)
    close(fit.predict(NEW_LEVEL, unseen="average"), zero[0], 1e-9)
    close(fit.margins(random="average")["effect"], fit.coef["x"] * average.mean())
    close(fit.effect("x", at=[0], random="zero")["mean"], np.exp(fit.coef["Intercept"]))
    close(fit.residuals("response"), ROWS["count"] - fit.predict(ROWS), 1e-9)
    with pytest.raises(cm.DataError, match="unseen='average'"):
        fit.predict(NEW_LEVEL)


def test_simulated_levels_draw_new_effects():
    rows = simulated(1200, 300)
    fit = glm("y ~ x + (1 | g)", rows=rows)
    for random, likeness in ("new", 0), ("fitted", 0.8):
        noise = fit.simulate(rows, random=random) - fit.predict(rows, random="zero")
        means = noise.groupby(rows["g"]).mean()
        assert abs(means.corr(fit.random["g"].effects["Intercept"]) - likeness) < 0.15
    again = glm("y ~ x + (1 | g)", rows=rows.assign(y=fit.simulate(rows)))
    close(again.random["g"].sd, fit.random["g"].sd, 0.1)


def test_scikit_learn_predicts_a_new_level():
    from cumulant.sklearn import GLMRegressor

    model = GLMRegressor(formula="x + (1 | g)").fit(ROWS[["x", "g"]], ROWS["y"])
    close(model.predict(NEW_LEVEL[["x", "g"]]), model.fit_.predict(NEW_LEVEL, random="zero"))


# Files


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("grade", "ordinal")])
def test_a_pickled_fit_answers_alike(response, family):
    fit = glm(f"{response} ~ x + f + (x | g)", family)
    loaded = pickle.loads(pickle.dumps(fit))
    assert str(loaded) == str(fit)
    for ask in (
        lambda own: own.test("f"),
        lambda own: own.random["g"].se,
        lambda own: own.predict(ROWS, random="average"),
        lambda own: own.predict_interval(NEW_LEVEL, unseen="average"),
    ):
        close(ask(loaded), ask(fit), 1e-9)


def test_a_scan_and_the_command(tmp_path, capsys):
    data, model, formula = str(tmp_path / "d.csv"), str(tmp_path / "m.json"), "yes ~ x + (1 | g)"
    ROWS.to_csv(data, index=False)
    fit = glm(formula, "binomial", quadrature=7)
    same(fit, glm(formula, "binomial", cm.scan(data), quadrature=7))
    options = ["--family", "binomial", "--criterion", "ml", "--quadrature", "7", "--save", model]
    main(["fit", data, formula, *options])
    capsys.readouterr()
    main(["show", model, "--json"])
    shown = json.loads(capsys.readouterr().out)
    assert (shown["criterion"], shown["quadrature"]) == ("ml", 7)
    close(shown["random"]["g"]["sd"]["Intercept"], fit.random["g"].sd)
    main(["predict", model, data, "--random", "average"])
    close(np.array(capsys.readouterr().out.split()[1:], float), fit.predict(ROWS, random="average"))


@pytest.mark.parametrize("reml", [False, True])
def test_few_groups_give_the_t_test_of_their_means(reml):
    """With counts this large, each group's log mean is all but known."""
    rng, g = np.random.default_rng(0), np.arange(160) // 20
    rows = pd.DataFrame({"g": g, "arm": g % 2, "x": rng.normal(size=160)})
    rows["y"] = rng.poisson(np.exp(7 + 0.5 * rows.arm + rng.normal(size=8)[g]))
    fit = cm.glm("y ~ arm + x + (1 | g)", rows, "poisson", reml=reml)
    logs = np.log(rows.groupby("g").y.mean())
    exact, table = stats.ttest_ind(logs[1::2], logs[::2]), fit.table()
    np.testing.assert_allclose(table.loc["arm", ["df", "pvalue"]], [6, exact.pvalue], rtol=0.01)
    np.testing.assert_allclose(fit.confint().loc["arm"], exact.confidence_interval(), atol=0.01)
    np.testing.assert_allclose(
        fit.confint().loc["x"], fit.confint(method="wald").loc["x"], atol=1e-7
    )
    saved, pooled = pickle.loads(pickle.dumps(fit)), cm.pool([fit, fit])
    np.testing.assert_allclose(saved.table(0.9), fit.table(0.9), rtol=1e-9)
    pvalues = [each.test("arm")["pvalue"] for each in (fit, saved)]
    pvalues.append(fit.contrasts("arm", scale="link")["pvalue"].item())
    np.testing.assert_allclose(pvalues, exact.pvalue, rtol=0.01)
    assert exact.pvalue < pooled.pvalues["arm"] == pytest.approx(pooled.test("arm")["pvalue"])
    effect = fit.margins("arm", random="zero").iloc[0]
    assert effect["upper"] - effect["effect"] > stats.t.ppf(0.97, 6) * effect["se"]
