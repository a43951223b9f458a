from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.results.fit import Fit


class MixedFit(Fit):
    _state: FittedMarginal
