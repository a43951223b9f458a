"""The public names of this package."""

__all__: list[str] = []
