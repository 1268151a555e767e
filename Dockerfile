# The orchestrator's image, for compose.yaml. The agents' is node_agent/Dockerfile.
FROM python:3.11-slim

COPY pyproject.toml /tmp/
RUN python -c "import tomllib; print(*tomllib.load(open('/tmp/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > /tmp/needs \
    && pip install --quiet --no-cache-dir --only-binary :all: --root-user-action ignore --requirement /tmp/needs

COPY consensor.py /opt/consensor/
COPY broker /opt/consensor/broker
COPY node_agent /opt/consensor/node_agent
COPY orchestrator /opt/consensor/orchestrator
RUN python -m compileall -q /opt/consensor && chmod -R a+rX /opt/consensor

ENV PYTHONPATH=/opt/consensor PYTHONSAFEPATH=1 PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# Unlike Docker's own no-new-privileges, this also works where Docker is a snap.
ENTRYPOINT ["setpriv", "--no-new-privs"]
# It starts as root only to find who owns the project's folder, and then becomes that user.
CMD ["python", "-m", "orchestrator.cli.compose"]
