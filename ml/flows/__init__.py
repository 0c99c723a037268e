"""The flow table, and everything that produces one."""
