"""Ridge, lasso and elastic net: paths and cross-validation."""
