from flask import Blueprint

pages = Blueprint("hosts", __name__)
