"""Joins the records that a source writes about one conversation into one flow."""
