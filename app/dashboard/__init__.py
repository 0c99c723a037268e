"""The Dash app: the dashboard and the charts of a model's page."""
