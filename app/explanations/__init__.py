"""Why a flow or an incident alerted."""
