"""Peers in R, where RSCRIPT names an R that has them. R times the fit, and not its own start."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from libraries import Entry, Timed

SCRIPT = """
suppressMessages(library({package}))
d <- matrix(readBin("rows", "double", file.size("rows") / 8), {rows})
d <- setNames(as.data.frame(d), c({names}))
for (name in c({factors})) d[[name]] <- factor(as.integer(d[[name]]))
tol <- {tol}; cores <- {cores}; {before}
invisible(gc()); began <- Sys.time()
for (repetition in 1:{repeats}) m <- {work}
taken <- difftime(Sys.time(), began, units = "secs") / {repeats}
writeBin(as.numeric(c(taken, {answer})), "result")
"""


def in_r(package, frame, work, answer, before="", repeats=1, shape=-1):
    """One entry, or none. `work` fits the frame `d`, and `answer` reads its result `m`."""

    def fit(tol):
        factors = frame.select_dtypes("category")
        text = SCRIPT.format(
            package=package,
            rows=len(frame),
            names=", ".join(map(repr, frame)),
            factors=", ".join(map(repr, factors)),
            tol=tol,
            cores=os.cpu_count(),
            before=before,
            repeats=repeats,
            work=work,
            answer=answer,
        )
        with tempfile.TemporaryDirectory() as folder:
            numbers = frame.assign(**{name: factors[name].cat.codes for name in factors})
            numbers.to_numpy(float).T.tofile(Path(folder, "rows"))
            Path(folder, "fit.R").write_text(text)
            alone = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # the peers have their own threads
            subprocess.run([os.environ["RSCRIPT"], "fit.R"], cwd=folder, env=alone, check=True)
            result = np.fromfile(Path(folder, "result"))
        return Timed(result[0], result[1:].reshape(shape))

    if "RSCRIPT" in os.environ:
        yield Entry(package, fit, lambda timed: timed.answer, has_tolerance="tol" in work)
