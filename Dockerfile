FROM python:3.12.12-slim-bookworm

WORKDIR /app
COPY requirements.txt pyproject.toml README.md worker.py docker-compose.yml ./
COPY batonpass batonpass
COPY workflows workflows
COPY activities activities
COPY template template
RUN pip install --no-cache-dir --constraint requirements.txt ".[anthropic,postgres,redis,telemetry]" \
    && useradd --create-home batonpass \
    && install --directory --owner batonpass /data /home/batonpass/.cache

USER batonpass
ENV BATONPASS_HOME=/data
CMD ["python", "worker.py"]
