"""Why a flow got its score."""
