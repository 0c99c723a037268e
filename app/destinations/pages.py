from flask import Blueprint

pages = Blueprint("destinations", __name__)
