"""How well a model predicts rows, as measures and as tables."""
