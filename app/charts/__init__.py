"""Plotly figures, shared by the Dash and the Jinja pages."""
