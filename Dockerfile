FROM python:3.11-slim AS build
WORKDIR /src
COPY requirements.lock requirements-build.lock ./
# pip and the build backend stay in /opt/build, which the image leaves behind.
RUN python -m venv /opt/build \
 && python -m venv --without-pip /opt/gateway \
 && /opt/build/bin/pip install --no-cache-dir --require-hashes --only-binary :all: -r requirements-build.lock \
 && /opt/build/bin/pip --python /opt/gateway/bin/python install --no-cache-dir --require-hashes --only-binary :all: \
      -r requirements.lock
COPY pyproject.toml README.md ./
COPY gateway gateway
RUN /opt/build/bin/pip wheel --no-cache-dir --no-deps --no-index --no-build-isolation --wheel-dir dist . \
 && /opt/build/bin/pip --python /opt/gateway/bin/python install --no-deps --no-index dist/*.whl \
 && /opt/build/bin/pip --python /opt/gateway/bin/python check

FROM python:3.11-slim
COPY --from=build /opt/gateway /opt/gateway
# For `state_dir`. A new named volume takes its owner from this folder; nothing else needs to be writable.
RUN install -d -o 10001 -g 10001 /var/lib/a2a-gateway
ENV PATH=/opt/gateway/bin:$PATH SQLITE_TMPDIR=/var/lib/a2a-gateway
USER 10001:10001
EXPOSE 8080 9090
# Needs the admin listener on port 9090.
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
  CMD ["python", "-I", "-S", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:9090', timeout=4); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["a2a-gateway"]
CMD ["serve", "--config", "/etc/a2a-gateway/config.yaml"]
