"""Labels carried across slices and across phases."""
