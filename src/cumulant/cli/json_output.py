"""The text that --json prints."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def dumps(content: Any) -> str:
    """With every digit of each number, which pandas' own writer does not keep of small ones."""
    return json.dumps(_strict(content), indent=2, allow_nan=False, default=str)


def records(table: pd.DataFrame) -> str:
    """An object for each row, with the row's labels. Beside a column `x`, a label `x` is `by_x`."""
    names = [f"by_{name}" if name in table.columns else name for name in table.index.names]
    return dumps(table.rename_axis(names).reset_index().to_dict("records"))


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null, "inf" and "-inf"."""
    if hasattr(value, "__array__"):
        value = value.__array__().tolist()
    if isinstance(value, dict):
        return {str(key): _strict(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_strict(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
