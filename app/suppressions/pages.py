from flask import Blueprint

pages = Blueprint("suppressions", __name__)
