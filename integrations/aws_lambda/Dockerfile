# Unbuilt: no test builds this image. Build it from the repository's root:
#   docker build --platform linux/amd64 --provenance=false -f integrations/aws_lambda/Dockerfile .
# Without --provenance=false, Docker makes an index of images, which Lambda rejects.
FROM python:3.14-slim

COPY pyproject.toml README.md LICENSE /src/
COPY atfs_sdk /src/atfs_sdk
RUN pip install --no-cache-dir "/src[s3]" awslambdaric && rm -r /src

# The default preset's weights are in the package, so nothing downloads. Only /tmp is writable.
ENV ATFS_CACHE=/tmp/atfs
# ONNX Runtime reports its use to Microsoft unless told not to.
ENV ORT_DISABLE_TELEMETRY=1
ENTRYPOINT ["python", "-m", "awslambdaric"]
CMD ["atfs_sdk.integrations.s3.lambda_handler"]
