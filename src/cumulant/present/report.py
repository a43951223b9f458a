"""One HTML page about a fit. It has no scripts, and asks for no other file."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.fitting.scoring import MEANINGS
from cumulant.inference.diagnostics.counts import check_zeros
from cumulant.inference.diagnostics.overdispersion import overdispersion
from cumulant.inference.effects.inputs import Input, Reach, inputs
from cumulant.inference.effects.margins import margins, ordinary, variables
from cumulant.inference.effects.relativities import relativities
from cumulant.inference.exponentials import has_ratios, ratio_name
from cumulant.inference.tests.limits import centres, confint
from cumulant.inference.validation.scores import scored
from cumulant.inference.variances import groupings
from cumulant.model.by_formula import FormulaModel
from cumulant.present.axis_names import ratios_name, volume_name
from cumulant.present.canvas import require_matplotlib
from cumulant.present.marginal_summary import about_fitted_levels
from cumulant.present.marks import MOST_LABELS
from cumulant.present.page import Grid, Page, alert, number, probability, row_label
from cumulant.present.plots import Plots
from cumulant.support import __version__
from cumulant.support.errors import WARNINGS, DataError, listing
from cumulant.support.output import replacing, require_kind
from cumulant.support.threads import computing

_MOST_VARIABLES, _MOST_ROWS = 12, 200
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_HEADERS = {"se": "std. error", "pvalue": "p-value", "lower": "2.5%", "upper": "97.5%"}
# Text stays text, so the browser can show any alphabet. A fixed salt makes the bytes repeatable.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "cumulant", "font.size": 10}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False}


def write(
    fit: Fitted, page: Page, plots: Plots, path: str | os.PathLike[str], name_rows: bool
) -> None:
    require_kind(path, "report")
    require_matplotlib()
    from matplotlib import style

    with replacing(path) as scratch, style.context(["default", _STYLE]):
        html = _Report(fit, page, plots, name_rows).html()
        scratch.write_text(html, encoding="utf-8", errors="backslashreplace")


class _Report:
    def __init__(self, fit: Fitted, page: Page, plots: Plots, name_rows: bool) -> None:
        self.page, self.name_rows = page, name_rows
        self.fit, self.plot, self.has_rows = fit, plots, isinstance(fit.measures, Measures)
        self.is_one_trial = fit.family.response == "binary" and "trials" not in fit.model.roles
        self.left_out: dict[str, list[str]] = {}  # what is left out, by the reason
        with computing():
            self.variables = self._variables()

    def _variables(self) -> list[Input]:
        model = self.fit.model
        if self.has_rows:
            known = variables(self.fit)
        else:
            known = inputs(model, None) if isinstance(model, FormulaModel) else {}
            self.left_out["A saved model holds no rows of data."] = ["Effects", "scores", "checks"]
        names = ordinary(self.fit, known)
        if rest := names[_MOST_VARIABLES:]:
            reason = f"The report draws the first {_MOST_VARIABLES} variables."
            self.left_out[reason] = [f"Effects of {listing(rest)}"]
        return [known[name] for name in names[:_MOST_VARIABLES]]

    def html(self) -> str:
        page = self.page
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            sections = {"Coefficients": self._coefficients(), "Effects": self._effects()}
            if self.has_rows:
                sections |= {"Scores": self._scores(), "Checks": self._checks()}
        raised = [w.message for w in caught if w.category in WARNINGS.values()]
        alerts = dict.fromkeys(map(alert, [*self.fit.warnings, *raised]))
        notes = [note for note in page.notes if note not in alerts]
        sections = {
            "Warnings": "".join(_tag("p", text, "warning") for text in alerts),
            "Model": _facts([*page.above, *page.below]) + "".join(_tag("p", n) for n in notes),
            **sections,
            "Left out": _facts((", ".join(what), why) for why, what in self.left_out.items()),
        }
        body = "\n".join(
            f"<section><h2>{name}</h2>\n{text}</section>" for name, text in sections.items() if text
        )
        sheet = files("cumulant.present").joinpath("report.css").read_text(encoding="utf-8")
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"{_tag('title', page.title)}\n<style>\n{sheet}</style></head>\n"
            f"<body>{_tag('h1', page.title)}\n{body}\n"
            f"<footer>Made by cumulant {__version__}</footer></body></html>\n"
        )

    def _coefficients(self) -> str:
        fit = self.fit
        tables = "".join(_scrolling(grid) for grid in self.page.grids)
        if has_ratios(fit):
            logs = pd.DataFrame({ratios_name(fit): centres(fit)}, fit.parameters.names)
            if fit.has_errors:
                logs[["lower", "upper"]] = confint(fit).to_numpy()
            tables += _tag("h3", "As ratios")
            tables += _tag("p", "The exponential of each coefficient. 1 means no effect.")
            tables += _table(np.exp(logs).drop(index=fit.parameters.intercepts))
        shown = min(len(fit.parameters.names) - len(fit.parameters.intercepts), MOST_LABELS)
        draw = partial(self.plot.coefficients, exponentiate=has_ratios(fit))
        figures = [self._figure("Coefficients", draw, max(2.4, 1 + 0.22 * shown))]
        figures += [self._figure(*own) for own in self.plot._for_report().items()]
        return tables + _gallery(figures)

    def _effects(self) -> str:
        text = ""
        few = [one.name for one in self.variables if len(one.levels or ()) <= MOST_LABELS]
        if self.has_rows and few:
            text = self._attempt("Marginal effects", lambda: _table(margins(self.fit, few, 0.95)))
            text = _tag("p", (
                "The change in the mean, averaged over the rows: for each unit of a number, or "
                "from a factor's reference level to another."
            ) + self._scope()) * bool(text) + text  # fmt: skip
        return text + "".join(self._variable(one, one.name in few) for one in self.variables)

    def _scope(self) -> str:
        names = list(groupings(self.fit))
        return f" {about_fitted_levels(names)}" if names else ""

    def _variable(self, one: Input, has_few_levels: bool) -> str:
        fit, name, table, plots = self.fit, one.name, "", {}
        model, is_ratio = fit.model, one.levels and has_ratios(fit) and not fit.model.parts
        if is_ratio and isinstance(model, FormulaModel) and Reach(model, [one]).is_additive:
            if has_few_levels:
                table = self._attempt(name, partial(self._relativities, name))
            plots[f"Relativities of {name}"] = partial(self.plot.relativities, name)
        elif self.has_rows and has_few_levels:
            caption = f"The mean if every row had each value of {name}"
            if given := self._unit_exposure():
                caption += f", and {next(iter(given))} = 1"
            plots[caption] = partial(self.plot.effect, name, given=given)
        if self.has_rows:
            plots[f"Actual and expected by {name}"] = partial(self.plot.actual_expected, name)
        if self.has_rows and not has_few_levels:
            reason = f"There are more than {MOST_LABELS} levels."
            self.left_out.setdefault(reason, []).append(f"Tables of effects of {name}")
        figures = _gallery(self._figure(*plot) for plot in plots.items())
        return _tag("h3", name) + table + figures if figures else ""

    def _unit_exposure(self) -> dict[str, int]:
        """What makes an effect a rate, like the actual and expected values beside it."""
        model, name = self.fit.model, self.fit.model.roles.get("exposure")
        if not name or not isinstance(model, FormulaModel) or self.fit.family.link_name != "log":
            return {}
        return {} if name in variables(self.fit) else {name: 1}

    def _relativities(self, name: str) -> str:
        table, volume = relativities(self.fit, name, 0.95), volume_name(self.fit).lower()
        if volume == "rows":
            table = table.drop(columns="exposure", errors="ignore")
        return _table(table, relativity=ratio_name(self.fit), exposure=volume)

    def _scores(self) -> str:
        def table() -> str:
            scores = scored(self.fit).measures().drop(["rows", "unscored"], errors="ignore")
            rows = [
                (name, f"{number(value) or 'undefined'}: {MEANINGS[name.rpartition(':')[2]]}")
                for name, value in scores.items()
            ]
            caveat = "On the rows that the model was fitted to. New rows usually score worse."
            return _tag("p", caveat) + _facts(rows)

        return self._attempt("Scores", table)

    def _checks(self) -> str:
        influence = partial(self.plot.influence, name_rows=self.name_rows)
        plots: dict[str, Callable[..., Any]] = {
            "Calibration: the points should follow the diagonal": self.plot.calibration,
            "Residuals: their running mean should stay near 0": self.plot.residuals,
            "Quantiles: if the family is right, the points follow the line": self.plot.quantiles,
            "Influence: the rows that move the estimates most": influence,
        }
        family = self.fit.family
        if family.is_count and family.has_density and not (self.is_one_trial or family.labels):
            plots = {"Rootogram: the bars should end near 0": self.plot.rootogram, **plots}
        is_of_times = family.is_composite and family.is_continuous and family.link_name == "log"
        if is_of_times and not family.has_mass_at_zero:
            plots = {"Survival: the curve should follow the steps": self.plot.survival, **plots}
        if self.fit.has_errors and self.fit.covariance.is_costly:
            reason = "Leverages take too long beside several factors this large."
            self.left_out[reason] = ["Influence"]
            plots.popitem()
        numbers = [one.name for one in self.variables if not one.levels and not one.is_date]
        is_classifier = family.response in ("binary", "classes", "ordered")
        has_absorbed = bool(self.fit.model.shown.start)
        if is_classifier and not has_absorbed and len(numbers) == len(self.variables) == 2:
            plots["Boundary: the likeliest class"] = partial(self.plot.boundary, *numbers)
        return (
            self._overdispersion()
            + self._zeros()
            + _gallery(self._figure(*plot) for plot in plots.items())
        )

    def _overdispersion(self) -> str:
        try:
            check = overdispersion(self.fit)
        except ValueError:  # most fits have no such check, and a reader does not miss it
            return ""
        return _tag("p", (
            f"Overdispersion: the variance is {number(check['ratio'], 3)} times what the family "
            f"assumes (p-value {probability(check['pvalue'])})."
        ))  # fmt: skip

    def _zeros(self) -> str:
        fit = self.fit
        if not fit.has_errors or fit.covariance.is_costly or self.is_one_trial:
            return ""
        try:
            check = check_zeros(fit)
        except ValueError:
            return ""
        if np.isnan(check["pvalue"]):
            return ""
        verdict = " The model has too few: try zero inflation, a hurdle or the negative binomial."
        return _tag("p", (
            f"Zeros: there are {check['actual']:,.0f}, and the model expects "
            f"{check['expected']:,.1f} (p-value {probability(check['pvalue'])})."
        ) + verdict * bool(check["statistic"] > 2.5))  # fmt: skip

    def _attempt(self, what: str, make: Callable[[], str]) -> str:
        """What has no meaning for this fit is left out, and the page says why."""
        try:
            return make()
        except DataError:
            raise
        except ValueError as error:
            reason = str(error).partition(". ")[0].rstrip(".") + "."  # the rest is for a programmer
            self.left_out.setdefault(reason, []).append(what)
            return ""

    def _figure(self, caption: str, draw: Callable[..., Any], height: float = 3.7) -> str:
        from matplotlib.figure import Figure

        def make() -> str:
            figure, image = Figure((5.4, height), layout="constrained"), io.BytesIO()
            draw(ax=figure.subplots())
            figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
            source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
            picture = f'<img alt="{escape(caption)}" src="{source}">'
            return f"<figure>{picture}{_tag('figcaption', caption)}</figure>\n"

        return self._attempt(caption.partition(": ")[0], make)


def _tag(name: str, text: str, kind: str = "") -> str:
    opening = f'{name} class="{kind}"' if kind else name
    return f"<{opening}>{escape(text)}</{name}>"


def _gallery(figures: Iterable[str]) -> str:
    text = "".join(figures)
    return f'<div class="gallery">\n{text}</div>\n' if text else ""


def _facts(pairs: Iterable[Sequence[str]]) -> str:
    text = "".join(_tag("dt", label) + _tag("dd", value) for label, value in pairs)
    return f"<dl>{text}</dl>\n" if text else ""


def _scrolling(grid: Grid) -> str:
    return f'<div class="table">{grid.html()}</div>\n'


def _table(table: pd.DataFrame, **headers: str) -> str:
    table = table.drop(columns="statistic", errors="ignore")
    formats: dict[str, Callable[[float], str]] = {"pvalue": probability, "rows": "{:,}".format}
    formats["exposure"] = lambda v: f"{v:,.0f}" if v % 1 == 0 or v >= 1000 else number(v, 4)
    shown = table.head(_MOST_ROWS)
    names = [row_label(key, ":") for key in shown.index]
    columns = [map(formats.get(key, number), shown[key]) for key in table]
    rows: list[Sequence[str]] = list(zip(names, *columns, strict=True))
    if len(table) > _MOST_ROWS:
        rows.append([f"... and {len(table) - _MOST_ROWS:,} more", *[""] * table.shape[1]])
    headers |= _HEADERS
    return _scrolling(Grid(["", *(headers.get(key, key) for key in table)], rows)) if rows else ""
