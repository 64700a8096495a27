"""Keeps one row for each key in a Delta table, and the rows that lost in a reserve beside it.

A load enters its rows as any other does, marked as unmerged. No Delta version appears until `merging` has ranked them
against the stored rows of their keys, and moved each row to where it belongs. Rows that expire or are erased leave
`tombstones`, which rank as they did.
"""
