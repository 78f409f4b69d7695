"""Labels, splits, feature files and the packed feature store."""
