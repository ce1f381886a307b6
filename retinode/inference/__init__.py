"""From a study's scans to its Findings."""
