FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY . .
# The lock also lists the tools for development, so it only constrains what the package itself asks for.
RUN python -m venv /opt/rowmill && /opt/rowmill/bin/pip install --no-cache-dir --constraint requirements.lock '.[ml]'

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin rowmill
COPY --from=build /opt/rowmill /opt/rowmill
ENV PATH=/opt/rowmill/bin:$PATH
WORKDIR /etc/rowmill
# By number, because an orchestrator cannot tell from a name that it is not root.
USER 10001:10001
EXPOSE 8080 9464
CMD ["rowmill", "--help"]
