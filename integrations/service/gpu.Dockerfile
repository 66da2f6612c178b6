# The service with `strong` on an NVIDIA GPU. This image is unbuilt. From the repository's root:
#   docker build -f integrations/service/gpu.Dockerfile -t atfs-gpu .
#   docker run --gpus all -e ATFS_TOKEN -p 127.0.0.1:8000:8000 atfs-gpu
# PyTorch's wheels bring CUDA's libraries. The host supplies the driver.
FROM python:3.14-slim

COPY pyproject.toml README.md LICENSE /src/
COPY atfs_sdk /src/atfs_sdk
RUN pip install --no-cache-dir "/src[serve,torch]" && rm -r /src && useradd --create-home atfs
USER atfs

# The default extractors' weights go into the image, so that a start downloads nothing.
RUN atfs download

EXPOSE 8000
HEALTHCHECK --start-period=300s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
# The device is named, so that a missing GPU stops the start. So does a missing ATFS_TOKEN.
ENTRYPOINT ["atfs", "serve", "--host", "0.0.0.0", "--preset", "strong", "--device", "cuda"]
