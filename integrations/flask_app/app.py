"""The Flask example. Run `flask --app integrations.flask_app.app run`."""

import os
import uuid
from pathlib import Path

from flask import Flask, render_template_string, request, send_from_directory

from atfs_sdk import Protector
from atfs_sdk.integrations.flask import ProtectUploads
from atfs_sdk.integrations.prometheus import PrometheusHook, exposition

MEDIA = Path(os.environ.get("MEDIA", "out/media")).resolve()
PAGE = """<!doctype html><title>Upload a photo</title>
<form method=post enctype=multipart/form-data>
<input type=file name=photo required> <button>Protect</button></form>
{% if name %}<img src="/media/{{ name }}" alt="Your photo, protected">{% endif %}"""

app = Flask(__name__)
app.secret_key = os.environ.get("SECRET_KEY") or os.urandom(32)
app.config["MAX_CONTENT_LENGTH"] = 100_000_000
ProtectUploads(app, Protector(hooks=[PrometheusHook()]), other_files="refuse")


@app.route("/", methods=["GET", "POST"])
def upload():
    name = None
    if photo := request.files.get("photo"):
        name = uuid.uuid4().hex + Path(photo.filename).suffix
        MEDIA.mkdir(parents=True, exist_ok=True)
        photo.save(MEDIA / name)
    return render_template_string(PAGE, name=name)


@app.get("/media/<name>")
def media(name):
    return send_from_directory(MEDIA, name)


@app.get("/metrics")
def metrics():
    body, content_type = exposition()
    return body, {"Content-Type": content_type}
