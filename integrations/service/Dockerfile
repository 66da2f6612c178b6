# The service on a CPU. This image is unbuilt. From the repository's root:
#   docker build -f integrations/service/Dockerfile -t atfs .
#   docker run -e ATFS_TOKEN -p 127.0.0.1:8000:8000 atfs --workers 2
FROM python:3.14-slim

COPY pyproject.toml README.md LICENSE /src/
COPY atfs_sdk /src/atfs_sdk
RUN pip install --no-cache-dir "/src[serve]" && rm -r /src && useradd --create-home atfs
USER atfs

EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
# A container's callers come from outside its loopback, so it refuses to start without ATFS_TOKEN.
ENTRYPOINT ["atfs", "serve", "--host", "0.0.0.0"]
