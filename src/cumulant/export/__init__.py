"""A model for other systems: as a tariff, or as SQL."""
