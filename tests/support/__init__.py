"""Fixtures, tables and clusters that the tests share."""
