# Not Alpine: confluent-kafka has no musl wheels.
FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY topics topics
COPY delay_plugin delay_plugin
RUN python -m venv /opt/delay-plugin \
    && /opt/delay-plugin/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.14-slim
RUN groupadd --gid 10001 delay \
    && useradd --uid 10001 --gid 10001 --no-create-home delay \
    && install -d -o 10001 -g 10001 /var/lib/delay-plugin
COPY --from=build /opt/delay-plugin /opt/delay-plugin
ENV PATH=/opt/delay-plugin/bin:$PATH
ENV DELAY_PLUGIN_STATE_DIR=/var/lib/delay-plugin
USER 10001:10001
WORKDIR /var/lib/delay-plugin
VOLUME /var/lib/delay-plugin
ENTRYPOINT ["delay-plugin"]
CMD ["run"]
