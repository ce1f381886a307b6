"""From a cohort to a model bundle."""
