"""Subsets, surveys, matched sets and imputations, against their formulas written out."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import cumulant as cm

close = np.testing.assert_allclose


@pytest.fixture(scope="module")
def sample():
    rng, n = np.random.default_rng(5), 900
    d = pd.DataFrame({"area": rng.integers(0, 12, n), "psu": rng.integers(0, 3, n)})
    d["x"], d["sex"], d["w"] = rng.normal(size=n), rng.choice(["F", "M"], n), rng.gamma(2, 500, n)
    d["y"] = d.x + rng.normal(size=(12, 3))[d.area, d.psu] + rng.normal(size=n)
    d["ill"], d["age"] = 1 * (d.y > 0), rng.integers(20, 90, n).astype(float)
    d["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(d.age, "D")).dt.strftime("%Y-%m-%d")
    d.loc[::40, "age"] = np.nan
    return d


@pytest.mark.parametrize(
    ("where", "chosen", "unknown"),
    [
        ("age >= 65 and sex == 'F'", lambda d: (d.age >= 65) & (d.sex == "F"), "F"),
        ("age >= 65 or sex == 'F'", lambda d: (d.age >= 65) | (d.sex == "F"), "M"),
        ("not (age < 65)", lambda d: d.age >= 65, "FM"),
        ("isnan(age) or age < 30", lambda d: ~(d.age >= 30), ""),
        ("day > '2024-03-01'", lambda d: d.day > "2024-03-01", ""),
        ("area in [1, 2, 3]", lambda d: d.area.isin([1, 2, 3]), ""),
    ],
)
def test_where_is_the_fit_to_those_rows(where, chosen, unknown, sample, tmp_path):
    sample.to_csv(tmp_path / "rows.csv", index=False)
    expected = cm.glm("y ~ ns(x, df=3) + C(area)", sample[chosen(sample)])
    for data in sample, cm.scan(tmp_path / "rows.csv", chunk_rows=100):
        fit = cm.glm("y ~ ns(x, df=3) + C(area)", data, where=where)
        close(fit.coef, expected.coef, rtol=1e-8)
        close(fit.robust(cluster="psu").se, expected.robust(cluster="psu").se, rtol=1e-7)
    assert list(fit.fitted.index) == list(expected.fitted.index)
    close(fit.score(sample, where=where).drop("unscored", errors="ignore"), expected.score())
    count = (sample.age.isna() & sample.sex.isin(list(unknown))).sum()
    assert (f"{count} dropped" in str(fit)) == bool(count)
    assert where in str(pickle.loads(pickle.dumps(fit)))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sex == 'f'", "Did you mean 'F'"),
        ("sex = 'F'", "=="),
        ("age > 200 and not isnan(age)", "No row"),
        ("age", "true or false"),
        ("sex", "true or false"),
        ("scale(x) > 1", "plain numbers"),
        ("agee > 3", "Did you mean 'age'"),
        ("__import__('os').getpid() > 0", "not allowed"),
    ],
)
def test_a_bad_condition_is_named(where, message, sample):
    with pytest.raises(ValueError, match=message):
        cm.glm("y ~ x", sample, where=where)


def linearised(d, kept, response, family, groups):
    X, w = sm.add_constant(d[["x"]]).to_numpy(), (d.w * kept).to_numpy()
    fit = sm.GLM(d[response], X, family, var_weights=w + 1e-300).fit(tol=1e-13)
    mean = np.asarray(fit.fittedvalues)
    bread = np.linalg.inv(X.T * w * family.variance(mean) @ X)
    scores = pd.DataFrame(X * (w * (d[response].to_numpy() - mean))[:, None]).groupby(groups).sum()
    meat = sum(len(own) * own.cov().to_numpy() for _, own in scores.groupby(level=0))
    return fit.params, np.sqrt(np.diag(bread @ meat @ bread))


@pytest.mark.parametrize("where", [None, "psu > 0 or area > 5"])
@pytest.mark.parametrize(("response", "family"), [("y", "Gaussian"), ("ill", "Binomial")])
@pytest.mark.parametrize("columns", [("area", "psu"), ("area", None), (None, "area"), (None, None)])
def test_a_surveys_errors_are_linearised(where, response, family, columns, sample):
    strata, clusters = columns
    survey = cm.Survey("w", strata, clusters)
    fit = cm.glm(f"{response} ~ x", sample, family.lower(), survey=survey, where=where)
    kept = sample.eval(where or "w > 0")
    groups = [sample[strata] if strata else 0 * sample.area, sample.get(clusters, sample.index)]
    coef, se = linearised(sample, kept, response, getattr(sm.families, family)(), groups)
    close(fit.coef, coef, rtol=1e-7)
    close(fit.se, se, rtol=1e-6)
    units = pd.DataFrame(np.transpose(groups))[kept]
    df = len(units.drop_duplicates()) - units[0].nunique() - 1
    close(fit.pvalues, 2 * stats.t.sf(abs(coef / se), df), rtol=1e-4)
    assert (fit.df_resid, fit.nobs) == (df, kept.sum())
    close(pickle.loads(pickle.dumps(fit)).table(), fit.table())


def test_a_surveys_effects_are_of_the_population(sample):
    fit = cm.glm("y ~ x * sex", sample, survey=cm.Survey("w", "area", "psu"))
    means = [np.average(fit.predict(sample.assign(sex=sex)), weights=sample.w) for sex in "FM"]
    close(fit.effect("sex")["mean"], means)
    assert np.isnan(fit.aic)
    for method in fit.robust, fit.bootstrap, fit.drop1, lambda: fit.confint(method="profile"):
        with pytest.raises(ValueError, match="design"):
            method()


def test_a_stratum_with_one_cluster(sample):
    lonely = sample[(sample.area != 7) | (sample.psu == 0)]
    with pytest.raises(cm.DataError, match=r"'area' is 7, .* one cluster.*lonely='adjust'"):
        cm.glm("y ~ 1", lonely, survey=cm.Survey("w", "area", "psu"))
    wide, narrow = (
        cm.glm("y ~ 1", lonely, survey=cm.Survey("w", "area", "psu", rule))
        for rule in ("adjust", "certainty")
    )
    own = (lonely.w * (lonely.y - wide.coef.item()))[lonely.area == 7].sum() / lonely.w.sum()
    close(wide.se**2 - narrow.se**2, own**2)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | area)", {}, "random effects"),
        ("y ~ x", {"penalty": cm.Ridge(1)}, "penalty"),
        ("y ~ x", {"frequencies": "psu"}, "frequencies"),
        ("y ~ x", {"survey": cm.Survey("y")}, "zero or more"),
        ("y ~ x", {"survey": cm.Survey("w", "age")}, "stratum 'age' is missing"),
        ("y ~ x", {"survey": cm.Survey("w", clusters="pus")}, "psu"),
    ],
)
def test_a_surveys_refusals(formula, options, message, sample):
    with pytest.raises(ValueError, match=message):
        cm.glm(formula, sample, **{"survey": cm.Survey("w")} | options)


@pytest.fixture(scope="module")
def matched():
    rng = np.random.default_rng(2)
    sets = rng.permutation(np.repeat(np.arange(70), rng.integers(1, 8, 70)))
    d = pd.DataFrame({"set": sets, "x": rng.normal(size=len(sets)), "age": 30.1 + sets / 7})
    d["g"], d["shift"] = rng.choice(list("abc"), len(d)), rng.normal(size=len(d))
    d["case"] = 1 * (rng.random(len(d)) < special.expit(d.x + rng.normal(size=70)[sets]))
    return d


def test_matched_sets_have_the_conditional_likelihood(matched, tmp_path):
    X = pd.get_dummies(matched[["x", "g"]], drop_first=True, dtype=float)
    with pytest.warns(UserWarning, match="Dropped"):
        model = ConditionalLogit(matched.case, X, groups=matched.set)
    theirs = model.fit(method="newton", tol=1e-12)
    matched.to_csv(tmp_path / "rows.csv", index=False)
    for data in matched, cm.scan(tmp_path / "rows.csv", chunk_rows=50):
        fit = cm.glm("case ~ x + g + strata(set)", data, "binomial")
        close(fit.coef, theirs.params, rtol=1e-6)
        close(fit.se, theirs.bse, rtol=1e-5)
        close(fit.loglik, theirs.llf)
        smaller = cm.glm("case ~ x + strata(set)", data, "binomial")
        for table in fit.drop1(), cm.anova(smaller, fit):
            close(table["statistic"].iloc[-1], 2 * (fit.loglik - smaller.loglik), rtol=1e-6)
    saved = pickle.loads(pickle.dumps(fit))
    close(saved.table(), fit.table())
    close(saved.predict(matched[["x", "g"]], "link"), X @ fit.coef.to_numpy())
    ratios = fit.contrasts("g", scale="link", exponentiate=True)
    close(ratios["lower"], fit.table(exponentiate=True)["lower"][1:])


def test_an_offset_and_a_profile_by_enumeration(matched):
    fit = cm.glm("case ~ x + offset(shift) + strata(set)", matched, "binomial")

    def loglik(b):
        total = 0
        for _, rows in matched.groupby("set"):
            eta = (b * rows.x + rows["shift"]).to_numpy()
            choices = itertools.combinations(eta, rows.case.sum())
            total += eta @ rows.case - special.logsumexp(list(map(sum, choices)))
        return total

    close(fit.loglik, loglik(fit.coef.item()))
    for limit in fit.confint(method="profile").iloc[0]:
        close(2 * (fit.loglik - loglik(limit)), stats.chi2.ppf(0.95, 1), rtol=1e-5)


def test_a_large_set_is_fishers_noncentral_distribution():
    cells = {"set": 1, "x": [0, 1], "cases": [200, 310], "n": [500, 500]}
    fit = cm.glm("cases ~ x + strata(set)", cells, "binomial", trials="n")
    ratio = stats.contingency.odds_ratio([[310, 190], [200, 300]]).statistic
    close(np.exp(fit.coef), ratio, rtol=1e-7)
    close(fit.se**-2, stats.nchypergeom_fisher(1000, 500, 510, ratio).var(), rtol=1e-6)


def test_what_sets_were_matched_on_is_aliased_and_separation_is_named(matched):
    plain = cm.glm("case ~ x + strata(set)", matched, "binomial")
    with pytest.warns(cm.RankWarning, match="age"):
        fit = cm.glm("case ~ age + x + strata(set)", matched, "binomial")
    close(fit.coef, [np.nan, plain.coef.item()])
    marked = matched.assign(mark=matched.case * (matched.set < 15))
    with pytest.warns(cm.SeparationWarning, match="mark"):
        fit = cm.glm("case ~ mark + x + strata(set)", marked, "binomial")
    rest = cm.glm("case ~ x + strata(set)", marked, "binomial", where="set >= 15")
    close(fit.coef, [np.inf, rest.coef.item()], rtol=1e-6)
    close(fit.se["x"], rest.se.item(), rtol=1e-6)


def test_matched_sets_refuse_what_they_cannot_give(matched):
    fit = cm.glm("case ~ x + strata(set)", matched, "binomial")
    for method in (
        *(fit.residuals, fit.influence, fit.margins, fit.robust, fit.bootstrap, fit.score),
        *(lambda: fit.fitted, lambda: fit.predict(matched), lambda: fit.simulate(matched)),
        *(lambda: fit.predict_interval(matched), lambda: fit.contrasts("x", at=[0, 1])),
    ):
        with pytest.raises(ValueError, match="strata"):
            method()
    for formula, family, options in [
        ("case ~ x + strata(set)", "poisson", {}),
        ("case ~ x + strata(set)", "binomial", {"link": "probit"}),
        ("case ~ x + strata(set)", "binomial", {"firth": True}),
        ("case ~ x + strata(set)", "binomial", {"weights": "age"}),
        ("case ~ x * strata(set)", "binomial", {}),
        ("case ~ x + strata(set) + (1 | g)", "binomial", {}),
        ("case ~ x + strata(shift)", "binomial", {}),
    ]:
        with pytest.raises(ValueError, match="strata"):
            cm.glm(formula, matched, family, **options)


@pytest.fixture(scope="module")
def imputations(sample):
    rng, is_missing = np.random.default_rng(0), np.arange(len(sample)) % 3 == 0
    noise = (rng.normal(size=len(sample)) for _ in range(6))
    return [sample.assign(x=sample.x.mask(is_missing, 0.3 * sample.y + e)) for e in noise]


def test_pooling_follows_rubins_rules(imputations):
    fits = [cm.glm("ill ~ x + sex", data, "binomial") for data in imputations]
    pooled, coefs = cm.pool(fits), pd.DataFrame([fit.coef for fit in fits])
    between = coefs.var() * 7 / 6
    total = pd.DataFrame([fit.se**2 for fit in fits]).mean() + between
    share, n = between / total, fits[0].df_resid
    df = 1 / (share**2 / 5 + 1 / ((n + 1) / (n + 3) * n * (1 - share)))
    table = pooled.table()
    close(table[["estimate", "se", "df"]].T, [coefs.mean(), total**0.5, df])
    close(table["upper"], coefs.mean() + stats.t.ppf(0.975, df) * total**0.5)
    close(np.diag(pooled.cov), total)
    close(pooled.test("x")["pvalue"], table.loc["x", "pvalue"], rtol=1e-8)
    ratios = pooled.contrasts("x", at=[0, 1], scale="link", exponentiate=True)
    close(ratios.iloc[0], pooled.table(exponentiate=True).loc["x", ratios.columns], rtol=1e-7)
    assert "6 imputations" in str(pickle.loads(pickle.dumps(pooled)))


def test_a_pooled_interaction_is_its_coefficients_test(imputations):
    pooled = cm.pool(cm.glm("y ~ x * sex", data) for data in imputations)
    table = pooled.contrasts("x", at=[0, 1], by="sex")
    close(table["interaction"], pooled.pvalues["x:sex[T.M]"], rtol=1e-7)


def test_only_one_model_is_pooled(imputations):
    first, second = imputations[:2]
    with pytest.raises(ValueError, match="coefficients"):
        cm.pool([cm.glm("y ~ x", first), cm.glm("y ~ sex", second)])
    with pytest.raises(ValueError, match="knots"):
        cm.pool([cm.glm("y ~ ns(x, df=3)", data) for data in (first, second)])
    with pytest.raises(TypeError, match="two or more"):
        cm.pool([cm.glm("y ~ x", first)])
