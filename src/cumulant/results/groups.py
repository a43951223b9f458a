"""The result of fitting one model to each of many groups."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from cumulant.fitting.by_groups import FittedGroups
from cumulant.present.groups_summary import groups_page
from cumulant.results import groups_file, model_file
from cumulant.results.fit import Fit
from cumulant.results.kinds import result_of
from cumulant.results.pickling import Immutable, as_pickle
from cumulant.support.errors import unknown

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(Immutable, Mapping[Any, Fit]):
    """A dict of ordinary fits by group, with their estimates side by side.

    >>> import cumulant as cm
    >>> fits = cm.glm_by("g", "y ~ 1", {"g": list("aabb"), "y": [1, 3, 5, 7]})
    >>> fits["b"].coef.round(6).tolist()
    [6.0]
    """

    _state: FittedGroups

    def _table(self, place: int) -> pd.DataFrame:
        import pandas as pd

        state = self._state
        return pd.DataFrame(state.table[place], state.groups.index, state.names, copy=True)

    @property
    def coef(self) -> pd.DataFrame:
        """A row for each group, and a column for each coefficient."""
        return self._table(0)

    @property
    def se(self) -> pd.DataFrame:
        """Their standard errors."""
        return self._table(1)

    @property
    def pvalues(self) -> pd.DataFrame:
        """Their two-sided p-values."""
        return self._table(2)

    @property
    def status(self) -> pd.Series:
        """For each group: "ok", "aliased", "separated", "boundary", "too small" or "failed"."""
        import pandas as pd

        return pd.Series(self._state.statuses.tolist(), self._state.groups.index, name="status")

    @property
    def nobs(self) -> pd.Series:
        """Each group's rows."""
        import pandas as pd

        return pd.Series(
            self._state.nobs.round().astype(int), self._state.groups.index, name="nobs"
        )

    def predict(
        self,
        data: Any,
        kind: str = "mean",
        *,
        offset: Any = None,
        exposure: Any = None,
        unseen: str = "raise",
    ) -> Any:
        """Each row's "mean" or "link" by its own group's model. A new group or level is an error,
        or NaN with `unseen="nan"`.

        >>> import cumulant as cm
        >>> fits = cm.glm_by("g", "y ~ 1", {"g": list("aabb"), "y": [1, 3, 5, 7]})
        >>> fits.predict({"g": ["b", "a"]}).round(6).tolist()
        [6.0, 2.0]
        """
        from cumulant.inference.by_groups import predict_by

        return predict_by(self._state, data, kind, unseen, {"offset": offset, "exposure": exposure})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all the models as one JSON file, which `cm.load` opens.

        >>> import cumulant as cm
        >>> cm.glm_by("g", "y ~ 1", {"g": list("aabb"), "y": [1, 3, 5, 7]}).save("groups.json")
        >>> list(cm.load("groups.json"))
        ['a', 'b']
        """
        model_file.save(path, partial(groups_file.to_json, self._state))

    def __getitem__(self, group: Any) -> Fit:
        index = self._state.groups.index
        if group not in self:
            raise KeyError(unknown("group", group, map(str, index)))
        return result_of(self._state.fit(int(index.get_loc(group))))

    def __contains__(self, group: object) -> bool:
        index = self._state.groups.index  # which also finds the first part of a key, as a range
        return group in index and isinstance(index.get_loc(group), Integral)

    def __iter__(self) -> Iterator[Any]:
        yield from self._state.groups.index

    def __len__(self) -> int:
        return len(self._state.groups)

    def __repr__(self) -> str:
        return groups_page(self._state).text()

    def _repr_html_(self) -> str:
        return groups_page(self._state).html()

    def __reduce__(self) -> tuple[Any, ...]:
        return as_pickle(groups_file.to_json(self._state), self._state.model)
