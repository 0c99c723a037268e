from flask import Blueprint

pages = Blueprint("operations", __name__)
