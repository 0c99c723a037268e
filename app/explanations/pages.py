from flask import Blueprint

pages = Blueprint("explanations", __name__)
