# docker build --target cpu --tag retinode .      (or --target gpu, and run it with --gpus all)
# Neither target holds TensorFlow. Mount your own configuration at /etc/retinode/retinode.toml.

FROM python:3.12-slim AS build-cpu
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY retinode retinode
RUN python -m venv /opt/retinode
RUN /opt/retinode/bin/pip install --quiet --no-cache-dir --constraint constraints.txt .

FROM build-cpu AS build-gpu
RUN /opt/retinode/bin/pip install --quiet --no-cache-dir --constraint constraints.txt '.[gpu]'

FROM python:3.12-slim AS runtime
RUN useradd --system --uid 10001 --home-dir /var/lib/retinode retinode \
    && install --directory --owner retinode --mode 700 /var/lib/retinode /etc/retinode
USER 10001
ENV PATH=/opt/retinode/bin:$PATH RETINODE_CONFIG=/etc/retinode/retinode.toml
WORKDIR /var/lib/retinode
VOLUME /var/lib/retinode
EXPOSE 11112 8142
HEALTHCHECK --start-period=2m CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8142/healthz', timeout=10)"]
ENTRYPOINT ["retinode"]
CMD ["serve"]

FROM runtime AS gpu
COPY --from=build-gpu /opt/retinode /opt/retinode
RUN retinode init --out /etc/retinode/retinode.toml --data-dir /var/lib/retinode

FROM runtime AS cpu
COPY --from=build-cpu /opt/retinode /opt/retinode
RUN retinode init --out /etc/retinode/retinode.toml --data-dir /var/lib/retinode
