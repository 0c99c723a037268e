"""The processes that score live traffic. Their settings, pages and remote side are in `app.sensors`."""
