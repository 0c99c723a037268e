"""Metering: from packet records to rows of the flow table."""
