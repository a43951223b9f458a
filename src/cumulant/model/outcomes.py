"""Which of a binary response's two words names the event."""

from __future__ import annotations

import re

from cumulant.data.table import folded

# Each event, and the words that stand against it.
_PAIRS = {
    "yes y true t 1": "no n false f 0",
    "case cases": "control controls ctrl",
    "event": "censored none",
    "success successful": "failure fail failed unsuccessful",
    "pass passed": "fail failed",
    "positive pos +": "negative neg -",
    "present presence": "absent absence",
    "dead died deceased death": "alive living censored",
    "disease diseased ill sick affected": "healthy well control normal unaffected",
    "cancer tumor tumour": "healthy control normal",
    "treated treatment exposed": "control placebo untreated unexposed",
    "malignant": "benign",
    "abnormal": "normal",
    "ja oui si sí sim wahr vrai": "nein nee nej non no não falsch faux",
}
_DENIAL = r"(?:no|not|non|never|without|didnot)"


def names_event(word: object, other: object) -> bool:
    """Whether `word` is known to be the event beside `other`, in any letter case."""
    event, rest = (re.sub(r"(?<=\w)[-_ ]+", "", folded(str(text))) for text in (word, other))
    if any(event in yes.split() and rest in no.split() for yes, no in _PAIRS.items()):
        return True
    stem = re.escape(event.removeprefix("with") or event)
    return re.fullmatch(f"{_DENIAL}{stem}|{stem}free", rest) is not None
