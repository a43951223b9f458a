"""A model file gives back the fit, holds no rows, and is whole or refused."""

import copy
import errno
import json
import os
import pickle
import random
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cumulant as cm
from cumulant.results import model_file
from cumulant.results.fit import state_of


def make_data(n=120):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=n), rng.choice(["a", "b", "ç"], n)
    a, b, c = rng.dirichlet([2, 3, 4], n).T
    count = rng.negative_binomial(2, 2 / (2 + np.exp(1 + x / 2)))
    return pd.DataFrame(
        {"x": x, "g": g, "a": a, "b": b, "c": c, "count": count, "t": rng.uniform(1, 2, n)}
    ).assign(
        answer=np.where(x + rng.logistic(size=n) > 0, "yes", "no"),
        grade=np.digitize(x + rng.logistic(size=n), [-1, 1]),
        none_in_b=count * (g != "b"),
        year=2000 + 3 * x,
    )


DATA = make_data()
RAYLEIGH = cm.ExponentialFamily(statistic="y**2", log_partition="-log(-2*eta)", domain="eta < 0")
MODELS = {
    "transforms": ("a ~ bs(x, df=4) + scale(t) * C(g, contr.sum) + poly(b, 2)", "gaussian", {}),
    "bands": ("answer ~ cut(x, [-inf, 0, inf]) + g", "binomial", {"link": "probit"}),
    "exposure": ("count ~ x + offset(a)", "negative_binomial", {"exposure": "t"}),
    "power": ("count ~ g", cm.Tweedie(1.5), {"link": cm.Power(0.25), "weights": "t"}),
    "dispersion": ("a ~ x", "gamma", {"dispersion": 0.5}),
    "multinomial": ("g ~ x", "multinomial", {}),
    "ordinal": ("grade ~ x + g", "ordinal", {}),
    "beta": ("a ~ x", "beta", {}),
    "dirichlet": ("a + b + c ~ x", "dirichlet", {}),
    "responses": ("a + b ~ x", "multivariate_gaussian", {}),
    "own family": ("a ~ g", RAYLEIGH, {}),
    "collinear": ("a ~ year + I(year ** 2) + I(year ** 3)", "gaussian", {}),
    "aliased": ("count ~ x + I(2 * x)", "poisson", {}),
    "separated": ("none_in_b ~ x + g", "poisson", {}),
    "infinite theta": ("I(grade + 5) ~ x", "negative_binomial", {}),
}


def fitted(name):
    formula, family, options = MODELS[name]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return cm.glm(formula, DATA, family, **options)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.json"
    fitted("transforms").save(path)
    return path


def write_signed(content, path):
    """With a checksum that matches, so that the damage reaches the code behind that check."""
    content = {key: value for key, value in content.items() if key != "checksum"}
    path.write_text(json.dumps({**content, "checksum": model_file._checksum(content)}))


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_or_unpickled_fit_is_the_same(name, tmp_path):
    fit, path = fitted(name), tmp_path / "model.json"
    fit.save(path)
    json.loads(path.read_text(), parse_constant=pytest.fail)  # strict JSON has no NaN or Infinity
    for loaded in cm.load(path), pickle.loads(pickle.dumps(fit)):
        assert str(loaded) == str(fit)
        assert_array_equal(loaded.coef, fit.coef)
        assert_array_equal(loaded.predict(DATA), fit.predict(DATA))
        for table in "se", "cov", "pvalues", "aic", "null_deviance", "df_resid":
            assert_allclose(getattr(loaded, table), getattr(fit, table), rtol=1e-9, atol=1e-15)


def to_json(fit):
    return model_file.to_json(state_of(fit))


def test_a_loaded_fit_can_be_saved_again(path):
    cm.load(path).save(again := path.with_name("again.json"))
    assert str(cm.load(again)) == str(cm.load(path))


def test_an_array_fit_is_saved(path):
    X = DATA[["x", "a"]].to_numpy()
    fit = cm.glm_arrays(X, DATA["count"], "poisson", exposure=DATA.t)
    fit.save(path)
    assert_array_equal(cm.load(path).predict(X, exposure=2), fit.predict(X, exposure=2))


def test_no_rows_are_kept(path):
    fit = cm.glm("a ~ x + g", pd.concat([DATA] * 100))
    fit.save(path)
    assert max(path.stat().st_size, len(pickle.dumps(fit))) < 4000
    with pytest.raises(ValueError, match="needs the rows"):
        _ = cm.load(path).fitted


def test_the_users_functions_are_given_again(path):
    fit = cm.glm("a ~ phi(x)", DATA, functions={"phi": np.tanh})
    fit.save(path)
    assert_array_equal(cm.load(path, {"phi": np.tanh}).predict(DATA), fit.predict(DATA))
    assert_array_equal(cm.load(path).coef, fit.coef)
    with pytest.raises(cm.FormulaError, match="your function 'phi'"):
        cm.load(path).predict(DATA)


def test_a_large_model_keeps_its_errors_but_not_its_covariance(path):
    y = np.random.default_rng(0).normal(size=3300)
    fit = cm.glm("y ~ C(g)", {"y": y, "g": np.arange(3300) % 1100})
    fit.save(path)
    assert_allclose(cm.load(path).se, fit.se)
    with pytest.raises(ValueError, match="between the levels"):
        _ = cm.load(path).cov


def test_a_file_that_was_only_laid_out_anew_loads(path):
    before = cm.load(path).coef
    text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_array_equal(cm.load(path).coef, before)


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole) - 1, 97):
        path.write_bytes(whole[:length])
        with pytest.raises(cm.DataError, match="cut short"):
            cm.load(path)


@pytest.mark.parametrize(
    "content",
    [b"[]", b"{}", b"y,x\n1,2\n", b"\xff\xfe\0", b"[" * 100_000, pickle.dumps({"a": 1})],
    ids=["list", "object", "csv", "binary", "nested", "pickle"],
)
def test_another_kind_of_file_is_refused(content, path):
    path.write_bytes(content)
    with pytest.raises(cm.DataError, match="not a cumulant model"):
        cm.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    path.write_text(json.dumps({"format": "cumulant model", "version": 3}))
    with pytest.raises(cm.DataError, match=r"version 3.*Upgrade"):
        cm.load(path)


def test_a_changed_byte_is_refused_or_changes_nothing(path):
    rng, whole, summary = random.Random(0), path.read_bytes(), str(cm.load(path))
    for _ in range(300):
        changed = bytearray(whole)
        changed[rng.randrange(len(whole))] = rng.choice(b'0123456789-e,:"[]{} \xff')
        path.write_bytes(changed)
        try:
            loaded = cm.load(path)
        except cm.DataError:
            continue
        assert str(loaded) == summary


JUNK = [
    None,
    True,
    0,
    -1,
    7,
    10**12,
    0.5,
    "",
    "nan",
    "x",
    "log(",
    [],
    [0],
    [[]],
    ["a"],
    {},
    {"a": 1},
]


def places(node):
    keys = node if isinstance(node, dict) else range(min(len(node), 2))
    for key in keys:
        yield node, key
        if isinstance(node[key], (dict, list)):
            yield from places(node[key])


def damaged(content, rng):
    content = copy.deepcopy(content)
    parent, key = rng.choice(list(places(content)))
    if rng.random() < 0.15:
        del parent[key]
        return content, f"without {key}"
    parent[key] = rng.choice(JUNK)
    return content, f"{key} = {parent[key]!r}"


@pytest.mark.parametrize("name", ["transforms", "bands", "exposure", "ordinal", "separated"])
def test_any_content_gives_a_usable_fit_or_our_own_error(name, path):
    rng, content, rows = random.Random(0), to_json(fitted(name)), DATA[:3]
    for _ in range(200):
        changed, how = damaged(content, rng)
        write_signed(changed, path)
        with warnings.catch_warnings(action="ignore"):
            try:
                loaded = cm.load(path)
                assert "Intercept" in str(loaded) or len(loaded.coef)
                assert len(loaded.predict(rows)) == 3
            except (cm.DataError, cm.FormulaError):
                continue
            except Exception as error:
                pytest.fail(f"{how} raised {error!r}")


def test_a_file_runs_no_code(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    term, family = to_json(cm.load(path)), to_json(fitted("own family"))
    term["model"]["variables"][0]["expression"] = "open('ran', 'w')"
    family["family"]["settings"]["log_partition"] = "open('ran', 'w')"
    for content in term, family:
        write_signed(content, path)
        with pytest.raises(cm.DataError, match="damaged"):
            cm.load(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_file_too_large_for_memory_is_not_read(path, monkeypatch):
    os.truncate(path, 300 * 2**20)
    monkeypatch.setattr("cumulant.support.memory.limit", lambda: 2**29)
    with pytest.raises(cm.DataError, match=r"would take 1\.3 GB"):
        cm.load(path)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_failed_save_leaves_the_old_file(failure, path, monkeypatch):
    def write_half(self, text, encoding):
        self.write_bytes(text[: len(text) // 2].encode())
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(Path, "write_text", write_half)
    with pytest.raises(type(failure)):
        fitted("beta").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_missing_folder_is_reported_by_the_path_given(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.json"):
        fitted("beta").save(tmp_path / "nowhere" / "model.json")


@pytest.mark.skipif(os.name == "nt", reason="needs links and modes")
def test_saving_keeps_a_link_and_the_files_mode(path):
    path.chmod(0o600)
    (link := path.with_name("link.json")).symlink_to(path)
    fitted("beta").save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert cm.load(path).family.name == "beta"


def test_fits_by_group_keep_their_rows_when_copied_and_hold_whole_keys():
    fits = cm.glm_by(["g", "answer"], "a ~ 1", DATA)
    rows = DATA[(DATA.g == "b") & (DATA.answer == "no")]
    assert_allclose(copy.deepcopy(fits)["b", "no"].fitted, [rows.a.mean()] * len(rows))
    assert ("b", "no") in fits
    assert "b" not in fits
