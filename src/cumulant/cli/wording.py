"""The library's messages, with the command's options in place of Python's names."""

from __future__ import annotations

import re
from collections.abc import Callable

from cumulant.support.errors import listing

_Spellings = dict[str, str | Callable[[re.Match[str]], str]]
_KEYWORDS = (
    "weights|frequencies|trials|offset|exposure|dispersion|missing|solver|prior|firth|cluster"
    "|exponentiate|level|kind|unseen|folds|groups|seed|decimal|thousands|na|encoding|date_format"
    "|l1_ratio|link|sheet|totals|where|lonely|by|at|given|pairs|scale|balanced|adjust|digits"
    "|monotone|bounds|measure|bins|random|part|hurdle|zero_inflation|quadrature|solvers"
    "|allow_repeats"
)
# Advice that the command follows in another way.
_ADVICE: _Spellings = {
    r"(for an observation: .* Use) kind='mean'": r"\1 --interval mean",
    "Use the coefficients as they are, or `margins`": "Leave out --exponentiate",
    r"\b(contrasts|predict)\((\w+)='(\w+)'\)": r"`cumulant \1 --\2 \3`",
    r"\btable\(\)": "`cumulant table`",
    r"as in at=\[30, 60\]": "as in --at 30 --at 60",
    "`at` lists thresholds": "--threshold takes numbers",
    "`lift` or `lorenz`": "--lift",
    "`(coef|status)` (has|marks)": r"--json \2",
    "`predict`": "`cumulant predict`",
    r"cm\.glm with `where`": "itself, with --where",
    r", or give cm\.Auto with [^.]*": "",
    r"raise its max_iter, or ": "",
    r"cm\.Tweedie\(power\)": "--family tweedie:1.5",
    r"cm\.Tweedie\(([\d.]+)\)": r"--family tweedie:\1",
    r"cm\.NegativeBinomial\((?:theta=)?([\d.]+)\)": r"--family negative_binomial:\1",
    r"cm\.Normal\(0, ([\d.]+)\)": r"--prior \1",
    r"(penalty=)?cm\.Ridge(\(\.\.\.\))?": "--ridge",
    r"cm\.Survey\b(?!\()": "--survey-strata",
    r"robust\(cluster=\.\.\.\)": "--cluster",
    r"robust\(\)": "--robust",
    r"\ba `prior`|`sd`(?= as a number)": "--prior",
    r"(a )?`penalty`(?=, `)": "--lasso, --ridge",
    r"(a )?`penalty`": "--lasso or --ridge",
    r"`(strata|clusters)`": r"--survey-\1",
    r"`(label|term|sign)s`( \(--sign\))?": r"--\1",
    "`survey`": "survey",
    "`reml`": "--criterion",
    "reml=True": "--criterion reml",
    "alpha='cv'": "--lasso cv",
    r"\b(quadrature|exposure)=(\d+)(?=\.?( |$))": r"--\1 \2",
    r"The \w+ '(\w+)='": r"--\1",
    r"In a frame, convert the column to numbers\. In a file, (\w)": lambda match: match[1].upper(),
    "; in a frame, convert the column to dates": "",
    r" \(in Python, cm\.read\(path, \w+=.*?['\"]\]?\)\)": "",
}
# A keyword inside brackets belongs to a function, such as one in the user's own formula.
_FLAGS: _Spellings = {
    rf"`?\b({_KEYWORDS})(`|=\S*) \((--[^)]+)\)": r"\3",
    rf"`({_KEYWORDS})=?`": lambda match: "--" + match[1].replace("_", "-"),
    r"`?\b(firth|exponentiate)=True`?": r"--\1",
    rf"""`?\b({_KEYWORDS})=(?:['"](\w+)['"]|('~[^']*'))`?(?![^(]*\))""": r"--\1 \2\3",
}
_CALLS = re.compile(r"(?<= )(cm\.[\w.]*\w|plot\.\w+(?=\())|\b[Uu]se `(\w+)`|\b(\w+)\(")


def for_command(message: str) -> str:
    """What only Python can do is said to be so."""
    for pattern, spelling in (_ADVICE | _FLAGS).items():
        message = re.sub(pattern, spelling, message)
    if "Python" in message or not (calls := _CALLS.findall(message)):
        return message
    from cumulant.results.fit import Fit

    names = (own or word or call for own, word, call in calls)
    rest = dict.fromkeys(name for name in names if "." in name or hasattr(Fit, name))
    return message + f" Only Python has {listing(rest)}." * bool(rest)
