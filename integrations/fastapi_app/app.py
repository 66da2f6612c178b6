"""The FastAPI example. Run `uvicorn integrations.fastapi_app.app:app`."""

import os
import uuid
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, UploadFile
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from atfs_sdk.integrations.fastapi import ProtectUploads

MEDIA = Path(os.environ.get("MEDIA", "out/media"))
MEDIA.mkdir(parents=True, exist_ok=True)
PAGE = """<!doctype html><title>Upload a photo</title>
<form method=post enctype=multipart/form-data>
<input type=file name=photo required> <button>Protect</button></form>"""

app = FastAPI()
app.mount("/media", StaticFiles(directory=MEDIA))
protected = ProtectUploads(secret=os.environ.get("SECRET_KEY"), other_files="refuse")


@app.get("/", response_class=HTMLResponse)
def page():
    return PAGE


@app.post("/", response_class=HTMLResponse)
def upload(photos: Annotated[list[UploadFile], Depends(protected)]):
    html = PAGE
    for photo in photos:
        name = uuid.uuid4().hex + Path(photo.filename).suffix
        (MEDIA / name).write_bytes(photo.file.read())
        html += f'<img src="/media/{name}" alt="Your photo, protected">'
    return html
