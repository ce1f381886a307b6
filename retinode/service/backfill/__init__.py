"""Pulling old studies from PACS, for their results or as a training cohort.

It runs in the command's own process, beside the node. The store remembers what was fetched and analysed,
so the same command carries on where it stopped.
"""
