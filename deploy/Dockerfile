# From the repository's root:  docker build -f deploy/Dockerfile -t rhoplan .
# BASE needs `python3` (3.11 or 3.12) with its venv module. Both stages use it, because a venv links to its Python.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
# Dependencies get a layer of their own, so that a change to the code or the zoo downloads nothing.
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv /opt/rhoplan \
    && python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > /tmp/requirements.txt \
    && /opt/rhoplan/bin/pip install --only-binary :all: --constraint constraints.txt --requirement /tmp/requirements.txt
COPY . .
RUN /opt/rhoplan/bin/pip install --no-deps . && /opt/rhoplan/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/rhoplan /opt/rhoplan
# Mount your own bundles at /models, a folder for each. The zoo is served beside them.
RUN mkdir /models && install -d -o 10001 -g 0 -m 770 /var/cache/rhoplan
# numba keeps compiled kernels here, by processor, and reads no folder that it cannot write. A volume stays writable
# under a read-only root.
VOLUME /var/cache/rhoplan
ENV PATH=/opt/rhoplan/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/rhoplan \
    PYTHONUNBUFFERED=1 \
    RHOPLAN_HOST=0.0.0.0 \
    RHOPLAN_PORT=8000 \
    RHOPLAN_MODELS=/models
# A number, because Kubernetes cannot verify runAsNonRoot for a name.
USER 10001:10001
EXPOSE 8000
# The start period allows for compiling on a slow core. http.client, because urllib would send this through an HTTP_PROXY.
HEALTHCHECK --interval=10s --timeout=3s --start-period=120s CMD ["python3", "-I", "-S", "-c", \
    "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['RHOPLAN_PORT'])); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["rhoplan"]
CMD ["serve"]
