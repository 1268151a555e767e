# The agent's image. This folder is the whole build context, in a clone or in an installed package.
# Nothing is compiled, so it builds wherever the four dependencies have wheels.
FROM python:3.11-slim

COPY pyproject.toml /tmp/
RUN python -c "import tomllib; print(*tomllib.load(open('/tmp/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > /tmp/needs \
    && pip install --quiet --no-cache-dir --only-binary :all: --root-user-action ignore --requirement /tmp/needs \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /kit agent \
    && install -d -o agent -g agent -m 700 /kit

ENV PYTHONPATH=/opt/consensor PYTHONSAFEPATH=1 PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
COPY . /opt/consensor/node_agent
RUN python -m compileall -q /opt/consensor && chmod -R a+rX /opt/consensor

USER 10001:10001
WORKDIR /kit
HEALTHCHECK --interval=10s --start-period=60s CMD ["python", "-m", "node_agent", "--config", "agent.toml", "--health"]
# Unlike Docker's own no-new-privileges, this also works where Docker is a snap.
ENTRYPOINT ["setpriv", "--no-new-privs"]
CMD ["python", "-m", "node_agent", "--config", "agent.toml"]
